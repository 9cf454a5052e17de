-- Returns {value, milliseconds left or -1, tag...}, or {} if there is no value.
local value, tags = lookup(key)
if not value then return {} end
local reply = {value, tostring(redis.call('PTTL', key))}
for _, tag in ipairs(tags) do reply[#reply + 1] = tag end
return reply
