-- Every script starts with this file. A script works within one partition, and so one slot.
--
-- A value's key holds one of:
--   a string                    a value without tags
--   a hash {v, #tag, #tag...}   a value with tags
--   a hash {claim}              no value: somebody is loading one
--
-- A tag set is a sorted set of the keys that carry a tag, scored by their deadlines. It expires with
-- its last member. A value counts as present only while each of its tag sets lists it, so a set that
-- the server evicts takes its values with it and cannot hide them from DeleteTag.
--
-- KEYS[1] never exists. A cluster refuses a script with a missing key while its slot is being moved,
-- so a script that runs at all finds every key of the partition on this node, declared or not.
local key = KEYS[2]

local consumed = 0
local function nextArg()
  consumed = consumed + 1
  return ARGV[consumed]
end

local function restArgs()
  local rest = {}
  for arg in nextArg do rest[#rest + 1] = arg end
  return rest
end

local scope = nextArg()

-- A hash {id, count, #tag...} that exists while loads run, and gives the count at which each tag was last deleted.
local dropLog = 'ember-log:' .. scope

local function tagSet(tag) return 'ember-tag:' .. scope .. tag end

local function kind(k) return redis.call('TYPE', k).ok end

-- Returns false if k is not a hash or lacks the field.
local function field(k, name) return kind(k) == 'hash' and redis.call('HGET', k, name) end

local function tagsOf(k)
  local tags = {}
  if kind(k) ~= 'hash' then return tags end
  for _, name in ipairs(redis.call('HKEYS', k)) do
    if name:sub(1, 1) == '#' then tags[#tags + 1] = name:sub(2) end
  end
  return tags
end

-- Returns the value, or false, and its tags.
local function lookup(k)
  if kind(k) == 'string' then return redis.call('GET', k), {} end
  local tags = tagsOf(k)
  for _, tag in ipairs(tags) do
    if not redis.call('ZSCORE', tagSet(tag), k) then return false, {} end
  end
  return field(k, 'v'), tags
end

local function expireWithLastMember(set)
  local last = redis.call('ZRANGE', set, -1, -1, 'WITHSCORES')[2]
  if last == 'inf' then
    redis.call('PERSIST', set)
  elseif last then
    redis.call('PEXPIREAT', set, string.format('%.0f', last))
  end
end

-- Lists k in its tag sets. Members that expired, were evicted or were changed by another client are
-- found by sampling three for each one added, which holds them to about a third of a set.
local function index(k, tags)
  local deadline = redis.call('PEXPIRETIME', k)
  for _, tag in ipairs(tags) do
    local set = tagSet(tag)
    for _, member in ipairs(redis.call('ZRANDMEMBER', set, 3)) do
      if not field(member, '#' .. tag) then redis.call('ZREM', set, member) end
    end
    redis.call('ZADD', set, deadline < 0 and 'inf' or deadline, k)
    expireWithLastMember(set)
  end
end

-- Removes whatever k holds. Removing a claim voids the loads that share it.
local function remove(k)
  for _, tag in ipairs(tagsOf(k)) do
    redis.call('ZREM', tagSet(tag), k)
    expireWithLastMember(tagSet(tag))
  end
  redis.call('DEL', k)
end

-- ttl is in milliseconds, and 0 for none.
local function store(k, value, ttl, tags)
  remove(k)
  if #tags == 0 then
    redis.call('SET', k, value)
  else
    redis.call('HSET', k, 'v', value)
    for _, tag in ipairs(tags) do redis.call('HSET', k, '#' .. tag, '') end
  end
  if ttl > 0 then redis.call('PEXPIRE', k, ttl) end
  index(k, tags)
end

-- Runs write, which returns a string or false, unless the lane's receipt shows that it has run.
local function once(write)
  local receipt, serial, ttl = 'ember-receipt:' .. scope .. nextArg(), nextArg(), nextArg()
  local last = redis.call('HMGET', receipt, 'serial', 'reply')
  if last[1] == serial then return last[2] end
  if last[1] and tonumber(last[1]) > tonumber(serial) then
    return redis.error_reply('ERR the caller has given up on this write')
  end
  local reply = write()
  redis.call('HSET', receipt, 'serial', serial)
  if reply then redis.call('HSET', receipt, 'reply', reply) else redis.call('HDEL', receipt, 'reply') end
  redis.call('PEXPIRE', receipt, ttl)
  return reply
end
