"""One wire format a module: payloads in, plain values out. Each follows `model.Format`."""
