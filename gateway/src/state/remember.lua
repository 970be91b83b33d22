-- Adds what came of a call to its conversation.
-- KEYS: the history, the recent calls, then each flow record.
local label, step, bytes, history_life, recent, recent_life, entries, flags, flow_life, most = unpack(ARGV)
if step ~= '' then
  redis.call('SET', KEYS[1], (step .. (redis.call('GET', KEYS[1]) or '')):sub(1, bytes), 'PX', history_life)
  redis.call('LPUSH', KEYS[2], label)
  redis.call('LTRIM', KEYS[2], 0, recent - 1)
  redis.call('PEXPIRE', KEYS[2], recent_life)
end
for index = 3, #KEYS do
  local key, named = KEYS[index], 0
  local size = redis.call('HLEN', key)
  -- The call's own question began the record, so one that is gone was lost.
  local partial = size == 0
  local call = redis.call('HINCRBY', key, 'calls', flags:find('g') and 0 or 1)
  for at = 1, #entries, 9 do
    local field = '#' .. entries:sub(at, at + 7)
    if size + named < tonumber(most) then
      named = named + redis.call('HSETNX', key, field, entries:sub(at + 8, at + 8) .. struct.pack('>I4', call))
    else
      partial = partial or redis.call('HEXISTS', key, field) == 0
    end
  end
  if flags:find('u') then named = named + redis.call('HSETNX', key, 'untrusted', call) end
  if flags:find('s') then named = named + redis.call('HSETNX', key, 'suspect', call) end
  if named > 0 then redis.call('HSETNX', key, call, label) end
  if partial then redis.call('HSET', key, 'partial', 1) end
  redis.call('PEXPIRE', key, flow_life)
end
