-- Takes a batch of budget steps atomically. ledger.py has the same arithmetic for the other stores.
--
-- KEYS[1]      the number of this writer's last step, so that a step which arrives twice counts once
-- KEYS[at]     an account's hash: used:<field>, held:<field>, and hold:<ticket> for each call in flight
-- KEYS[at + 1] its tickets, scored by when they lapse
-- ARGV         the steps as JSON; a hold's lease in milliseconds
--
-- Money is microdollars plus a count of picodollars. Each stays far below 2^53, so doubles hold both exactly.

local FIELDS = { 'tokens', 'input_tokens', 'output_tokens', 'microdollars', 'calls', 'picodollars' }
local USD, REST, MICRO = 4, 6, 1000000
local WRITER_SECONDS = 7 * 86400

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local lease = tonumber(ARGV[2])

local function add(key, prefix, amounts, sign)
  for index, field in ipairs(FIELDS) do
    if amounts[index] ~= 0 then
      redis.call('HINCRBY', key, prefix .. field, string.format('%d', sign * amounts[index]))
    end
  end
end

local function read(key, prefix)
  local names = {}
  for index, field in ipairs(FIELDS) do names[index] = prefix .. field end
  local amounts = redis.call('HMGET', key, unpack(names))
  for index = 1, #FIELDS do amounts[index] = tonumber(amounts[index]) or 0 end
  return amounts
end

local function keep(account)
  if account.keep > 0 then
    redis.call('EXPIRE', KEYS[account.at], account.keep)
    redis.call('EXPIRE', KEYS[account.at + 1], account.keep)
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

local function hold(account, ticket, share)
  redis.call('ZADD', KEYS[account.at + 1], now + lease, ticket)
  if redis.call('HSETNX', KEYS[account.at], 'hold:' .. ticket, cjson.encode(share)) == 1 then
    add(KEYS[account.at], 'held:', share, 1)
  end
  keep(account)
end

local function standing(account)
  for _, ticket in ipairs(redis.call('ZRANGEBYSCORE', KEYS[account.at + 1], '-inf', now)) do
    release(account, ticket)
  end
  return read(KEYS[account.at], 'used:'), read(KEYS[account.at], 'held:')
end

local function share_of(step, output)
  local share = {}
  for unit, base in ipairs(step.base) do share[unit] = base + step.slope[unit] * output end
  local micro = math.floor(share[USD] / MICRO)
  share[USD], share[REST] = micro, share[USD] - micro * MICRO
  return share
end

-- One string is quicker for the client to read than nested arrays, and cjson would round to 14 digits.
local function to_json(value)
  if type(value) == 'number' then return string.format('%d', value) end
  local items = {}
  for index, item in ipairs(value) do items[index] = to_json(item) end
  return '[' .. table.concat(items, ',') .. ']'
end

local take = {}

function take.reserve(step, is_new)
  local output, admitted, shortfalls, tightest, strict = step.most, is_new, {}, {}, {}
  for a, account in ipairs(step.accounts) do
    local used, held = standing(account)
    strict[account.at] = strict[account.at] or account.strict
    for l, limit in ipairs(account.limits) do
      local unit = limit[1]
      local room = limit[2] - used[unit] - held[unit]
      if unit == USD then room = room * MICRO + (limit[3] - used[REST] - held[REST]) end
      local spare = room - account.need[unit]
      if spare < 0 then
        shortfalls[#shortfalls + 1] = { a, l, used, held }
        admitted = admitted and not account.blocks
      elseif account.strict and step.slope[unit] > 0 then
        local fits = step.least + math.floor(spare / step.slope[unit])
        if fits < output then output, tightest = fits, { a, l, used, held } end
      end
    end
  end
  if admitted then
    local likely = step.most > 0 and math.min(output, step.likely) or step.likely
    for _, account in ipairs(step.accounts) do
      hold(account, step.ticket, share_of(step, strict[account.at] and step.most > 0 and output or likely))
    end
  end
  return { output, admitted and 1 or 0, shortfalls, tightest }
end

function take.renew(step, is_new)
  if is_new then
    for a, account in ipairs(step.accounts) do hold(account, step.ticket, step.shares[a]) end
  end
  return 0
end

function take.settle(step, is_new)
  local totals, charged = {}, {}
  for a, account in ipairs(step.accounts) do
    release(account, step.ticket)
    if is_new and not charged[account.at] then
      charged[account.at] = true
      add(KEYS[account.at], 'used:', step.spend, 1)
      keep(account)
    end
    totals[a] = read(KEYS[account.at], 'used:')
  end
  return totals
end

function take.read(step)
  return step.accounts[1] and { standing(step.accounts[1]) } or 0
end

local last = tonumber(redis.call('GET', KEYS[1])) or 0
-- Redis checks its memory limit only at a script's first write, so a full server must refuse this one.
redis.call('SET', KEYS[1], last, 'EX', WRITER_SECONDS)
local answers = {}
for index, step in ipairs(cjson.decode(ARGV[1])) do
  -- A batch that timed out can arrive after those that followed it. A renewal is stale once a later step is in.
  local is_renewal = step.kind == 'renew'
  answers[index] = take[step.kind](step, step.number > last or (is_renewal and step.number == last))
  if step.number > last and not is_renewal then
    last = step.number
    redis.call('SET', KEYS[1], last, 'EX', WRITER_SECONDS)
  end
end
return to_json(answers)
