-- Answers one call's question in one string, which costs the gateway least to read.
-- KEYS: the history, then each flow record. ARGV: bytes of history, a record's lifetime, the most
-- entries in one; then for each record whether it is expected, the task's entries, and the digests.
local out = { redis.call('GETRANGE', KEYS[1], 0, ARGV[1] - 1) }
out[1] = struct.pack('>I4', #out[1]) .. out[1]
for index = 2, #KEYS do
  local key, expected, task, digests = KEYS[index], unpack(ARGV, 3 * index - 2, 3 * index)
  local head = redis.call('HMGET', key, 'calls', 'untrusted', 'suspect', 'task', 'partial')
  if not head[1] then
    redis.call('HSET', key, 'calls', 0)
    if expected == '1' or #task >= 9 * ARGV[3] then
      head[5] = redis.call('HSET', key, 'partial', 1)
    elseif #task > 0 then
      head[4] = redis.call('HSET', key, 'task', 1)
      for at = 1, #task, 9 do
        redis.call('HSET', key, '#' .. task:sub(at, at + 7), task:sub(at + 8, at + 8) .. '\0\0\0\0')
      end
    end
  end
  redis.call('PEXPIRE', key, ARGV[2])
  out[#out + 1] = struct.pack('>I4I4I4BB', head[1] or 0, head[2] or 0, head[3] or 0, head[4] and 1 or 0, head[5] and 1 or 0)
  for at = 1, #digests, 8 do
    out[#out + 1] = redis.call('HGET', key, '#' .. digests:sub(at, at + 7)) or '\255\0\0\0\0'
  end
end
return table.concat(out)
