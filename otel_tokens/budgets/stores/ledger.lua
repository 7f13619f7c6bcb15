-- Takes a batch of budget steps atomically. ledger.py has the same arithmetic for the other stores.
--
-- KEYS[1]      the number of this writer's last step, so that a step which arrives twice counts once
-- KEYS[at]     an account's hash: used:<field>, held:<field>, line, limits, resets; hold:<ticket> and sent:<ticket> for
--              each call in flight; charged:<ticket> for each that lapsed; restored:<field>, a part of what is used
-- KEYS[at + 1] its tickets, scored by when they lapse
-- KEYS[at + 2] the limits that an operator has set, by field
-- KEYS[at + 3] the tickets that were sent, scored by when they are charged, and after that by when they are forgotten.
--              They have a key of their own, since the first release drops a lapsed hold and charges nothing.
--              A charge that awaits a late bill is kept as that of a call which lapsed.
-- KEYS[#KEYS]  the receipt of the first step, if that is a late bill. No later step is one.
-- ARGV         the steps as JSON; then, in milliseconds, the leases of a hold and of a place in line, how long a lapsed
--              call can be refunded, and how long it is recent
--
-- Money is microdollars plus a count of picodollars. Each stays far below 2^53, so doubles hold both exactly.

local FIELDS = { 'tokens', 'input_tokens', 'output_tokens', 'microdollars', 'calls', 'picodollars' }
local UNITS, USD, REST, MICRO = 5, 4, 6, 1000000
local NOTHING = { 0, 0, 0, 0, 0, 0 }
local NO_LIMIT, DAMAGED = -1, 0
local WRITER_SECONDS = 7 * 86400 -- Also in redis_store.py.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local hold_lease, place_lease = tonumber(ARGV[2]), tonumber(ARGV[3])
local refund_span, recent_span = tonumber(ARGV[4]), tonumber(ARGV[5])

local function add(key, prefix, amounts, sign)
  for index, field in ipairs(FIELDS) do
    if amounts[index] ~= 0 then
      redis.call('HINCRBY', key, prefix .. field, string.format('%d', sign * amounts[index]))
    end
  end
end

local function whole_number(text, default)
  if not text then return default end
  assert(text == '0' or text:match('^-?[1-9]%d*$'))
  return tonumber(text)
end

local function read(key, prefix, default)
  local names = {}
  for index, field in ipairs(FIELDS) do names[index] = prefix .. field end
  local amounts = redis.call('HMGET', key, unpack(names))
  for index = 1, #FIELDS do amounts[index] = whole_number(amounts[index], default) end
  return amounts
end

-- Returns what is used afterwards, and what had to be added, if anything.
local function raise_to(key, least)
  local used, missing = read(key, 'used:', 0), nil
  for unit = 1, UNITS do
    local whole, rest = least[unit] - used[unit], unit == USD and least[REST] - used[REST] or 0
    if whole * MICRO + rest > 0 then
      missing = missing or { unpack(NOTHING) }
      missing[unit], missing[REST] = whole, missing[REST] + rest
    end
  end
  if not missing then return used end
  add(key, 'used:', missing, 1)
  return read(key, 'used:', 0), missing
end

local function keep(account, at_least)
  if account.keep > 0 then
    local seconds = math.max(account.keep, at_least)
    for _, offset in ipairs({ 0, 1, 3 }) do redis.call('EXPIRE', KEYS[account.at + offset], seconds) end
  end
end

local function release(account, ticket)
  local key = KEYS[account.at]
  local share = redis.call('HGET', key, 'hold:' .. ticket)
  if share then
    add(key, 'held:', cjson.decode(share), -1)
    redis.call('HDEL', key, 'hold:' .. ticket)
  end
  redis.call('ZREM', KEYS[account.at + 1], ticket)
end

local function charge_lapsed(account)
  local key, sent = KEYS[account.at], KEYS[account.at + 3]
  for _, ticket in ipairs(redis.call('ZRANGEBYSCORE', sent, '-inf', now)) do
    local probable = redis.call('HGET', key, 'sent:' .. ticket)
    redis.call('HDEL', key, 'sent:' .. ticket, 'charged:' .. ticket)
    if probable then
      add(key, 'used:', cjson.decode(probable), 1)
      redis.call('HSET', key, 'charged:' .. ticket, probable)
      redis.call('ZADD', sent, now + refund_span, ticket)
    else
      redis.call('ZREM', sent, ticket)
    end
  end
end

-- The ticket's process is alive, so what it was charged while it seemed dead is taken back.
local function refund(account, ticket)
  local key = KEYS[account.at]
  local charged = redis.call('HGET', key, 'charged:' .. ticket)
  if charged then
    add(key, 'used:', cjson.decode(charged), -1)
    redis.call('HSET', key, 'resets', string.format('%d', now))
  end
  redis.call('HDEL', key, 'sent:' .. ticket, 'charged:' .. ticket)
  redis.call('ZREM', KEYS[account.at + 3], ticket)
end

local function note_sent(account, ticket, guesses)
  local sent, lost = KEYS[account.at + 3], 0
  if #guesses > 1 then lost = redis.call('ZCOUNT', sent, now + refund_span - recent_span, now + refund_span) end
  redis.call('HSET', KEYS[account.at], 'sent:' .. ticket, cjson.encode(guesses[math.min(lost + 1, #guesses)]))
  redis.call('ZADD', sent, now + hold_lease, ticket)
end

local function hold(account, step)
  local key, ticket = KEYS[account.at], step.ticket
  if step.kind == 'renew' then refund(account, ticket) end
  if step.guesses then note_sent(account, ticket, step.guesses) end
  redis.call('ZADD', KEYS[account.at + 1], now + hold_lease, ticket)
  if redis.call('HSETNX', key, 'hold:' .. ticket, cjson.encode(account.hold)) == 1 then
    add(key, 'held:', account.hold, 1)
    redis.call('HSET', key, 'limits', account.declared)
  end
  keep(account, math.ceil(hold_lease / 1000))
end

-- Reads all that a step may go on to write, so that a damaged key fails here and before any write.
local function load(account)
  local key = KEYS[account.at]
  for _, ticket in ipairs(redis.call('ZRANGEBYSCORE', KEYS[account.at + 1], '-inf', now)) do
    release(account, ticket)
  end
  charge_lapsed(account)
  local line, resets = unpack(redis.call('HMGET', key, 'line', 'resets'))
  return {
    used = read(key, 'used:', 0),
    held = read(key, 'held:', 0),
    overrides = read(KEYS[account.at + 2], '', NO_LIMIT),
    resets = whole_number(resets, 0),
    line = line and cjson.decode(line),
  }
end

-- The line maps each waiting ticket to its place and to when that lapses.
local function others_in_line(ledger, step)
  local others, behind = {}, false
  for ticket, entry in pairs(ledger.line or {}) do
    if ticket ~= step.ticket and entry[2] > now then
      others[ticket], behind = entry, behind or entry[1] < step.place
    end
  end
  ledger.others, ledger.behind, ledger.contested = others, behind, next(others) ~= nil
end

local function write_line(account, ledger, step, joins)
  if joins then ledger.others[step.ticket] = { step.place, now + place_lease } end
  if next(ledger.others) then
    redis.call('HSET', KEYS[account.at], 'line', cjson.encode(ledger.others))
  elseif ledger.line then
    redis.call('HDEL', KEYS[account.at], 'line')
  end
end

local function fits(account, ledger)
  local need, used, held = account.need, ledger.used, ledger.held
  for unit = 1, UNITS do
    local limits = ledger.overrides[unit] ~= NO_LIMIT and ledger.overrides or account.limits
    local room, wanted = limits[unit] - used[unit] - held[unit] - need[unit], need[unit]
    if unit == USD then
      room = room * MICRO + (math.max(limits[REST], 0) - used[REST] - held[REST] - need[REST])
      wanted = wanted + need[REST]
    end
    if limits[unit] ~= NO_LIMIT and wanted > 0 and room < 0 then return false end
  end
  return true
end

-- Raises what is used to what a process saw before the server lost it. However many processes do so, it counts once.
local function restore(account, ledger, step)
  local key = KEYS[account.at]
  if ledger.resets > step.resets then return false end
  if ledger.resets < step.resets then -- What others have restored is from before a reset.
    local stale = read(key, 'restored:', 0)
    add(key, 'used:', stale, -1)
    add(key, 'restored:', stale, -1)
    redis.call('HSET', key, 'resets', string.format('%d', step.resets))
  end
  local _, missing = raise_to(key, step.spend)
  add(key, 'restored:', missing or NOTHING, 1)
  keep(account, 0)
  return missing ~= nil
end

-- Puts a late bill in place of what is charged under its ticket, if anything is. Returns the change.
local function correct(account, step)
  local key, field = KEYS[account.at], 'charged:' .. step.ticket
  local before = redis.call('HGET', key, field)
  if not before then return NOTHING end
  before = cjson.decode(before)
  local due, change, is_refund = { unpack(before) }, {}, false
  for unit = 1, UNITS do
    local rise = (step.spend[unit] - before[unit]) * MICRO + (unit == USD and step.spend[REST] - before[REST] or 0)
    if rise > 0 or step.exact[unit] then
      due[unit], is_refund = step.spend[unit], is_refund or rise < 0
      if unit == USD then due[REST] = step.spend[REST] end
    end
  end
  for index = 1, #FIELDS do change[index] = due[index] - before[index] end
  add(key, 'used:', change, 1)
  if is_refund then redis.call('HSET', key, 'resets', string.format('%d', now)) end
  if step.is_final then
    redis.call('HDEL', key, field)
    redis.call('ZREM', KEYS[account.at + 3], step.ticket)
  else
    redis.call('HSET', key, field, cjson.encode(due))
  end
  return change
end

-- late_bills.py has the same for the other stores. Each standing ends with the change.
local function take_late(step, is_new)
  local applies, opening = is_new and step.spend, step.opening
  if applies and step.ends_receipt and step.is_final then
    redis.call('DEL', KEYS[#KEYS])
  elseif applies and step.receipt then
    -- Another reader may have opened it since this one looked.
    if opening and not step.is_estimate and redis.call('EXISTS', KEYS[#KEYS]) == 1 then
      opening = false
    else
      redis.call('SET', KEYS[#KEYS], step.receipt, 'EX', step.seconds)
    end
  end
  local standings, changes = {}, {}
  for a, account in ipairs(step.accounts) do
    local key = KEYS[account.at]
    local is_whole, ledger = pcall(load, account)
    if is_whole and applies and not changes[key] then
      if opening and a <= step.given then
        redis.call('HSET', key, 'charged:' .. step.ticket, cjson.encode(opening))
        redis.call('ZADD', KEYS[account.at + 3], now + step.seconds * 1000, step.ticket)
        keep(account, redis.call('EXISTS', KEYS[account.at + 1]) * math.ceil(hold_lease / 1000))
      end
      changes[key] = correct(account, step)
    end
    standings[a] = DAMAGED
    if is_whole then
      local used, resets = raise_to(key, NOTHING), whole_number(redis.call('HGET', key, 'resets'), 0)
      standings[a] = { used, ledger.held, false, false, ledger.overrides, resets, changes[key] or NOTHING }
    end
  end
  return { false, standings }
end

-- One string is quicker for the client to read than nested arrays, and cjson would round to 14 digits.
local function to_json(value)
  if type(value) == 'boolean' then return tostring(value) end
  if type(value) == 'number' then return string.format('%d', value) end
  local items = {}
  for index, item in ipairs(value) do items[index] = to_json(item) end
  return '[' .. table.concat(items, ',') .. ']'
end

local function take(step, is_new)
  local kind, ledgers = step.kind, {}
  local admitted = is_new and (kind == 'reserve' or kind == 'renew')
  for a, account in ipairs(step.accounts) do
    local is_whole, ledger = pcall(load, account)
    if is_whole then
      others_in_line(ledger, step)
      ledgers[a] = ledger
    end
    if kind == 'reserve' and account.blocks then
      if is_whole then
        admitted = admitted and fits(account, ledger) and not (account.strict and ledger.behind)
      else
        admitted = admitted and not account.needs_store
      end
    end
  end
  local standings, written = {}, {}
  for a, account in ipairs(step.accounts) do
    local ledger = ledgers[a]
    if ledger and is_new and not written[account.at] then
      written[account.at] = true
      if kind ~= 'renew' then write_line(account, ledger, step, account.waits and not admitted) end
      if admitted then hold(account, step) end
      if kind == 'settle' then add(KEYS[account.at], 'used:', step.spend, 1) end
    end
    if ledger and kind == 'restore' then admitted = restore(account, ledger, step) end
    if ledger and kind == 'settle' then
      release(account, step.ticket)
      refund(account, step.ticket)
      ledger.used = raise_to(KEYS[account.at], NOTHING) -- A refund can come after a reset.
      ledger.resets = whole_number(redis.call('HGET', KEYS[account.at], 'resets'), 0)
      keep(account, redis.call('EXISTS', KEYS[account.at + 1]) * math.ceil(hold_lease / 1000))
    end
    standings[a] = ledger and { ledger.used, ledger.held, ledger.behind, ledger.contested, ledger.overrides, ledger.resets }
      or DAMAGED
  end
  return { admitted, standings }
end

local last = tonumber(redis.call('GET', KEYS[1])) or 0
-- Redis checks its memory limit only at a script's first write, so a full server must refuse this one.
redis.call('SET', KEYS[1], last, 'EX', WRITER_SECONDS)
local answers = {}
for index, step in ipairs(cjson.decode(ARGV[1])) do
  -- A batch that timed out can arrive after those that followed it. A renewal is stale once a later step is in.
  local is_renewal = step.kind == 'renew'
  local taker = step.kind == 'late' and take_late or take
  answers[index] = taker(step, step.number > last or (is_renewal and step.number == last))
  if step.number > last and not is_renewal then
    last = step.number
    redis.call('SET', KEYS[1], last, 'EX', WRITER_SECONDS)
  end
end
return to_json(answers)
