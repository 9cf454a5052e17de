-- This file comes before each script that works on a partition, and so within one slot.
--
-- A value's key holds a string, which is a value with no tags and no mark, or a hash with some of these fields:
--   v                                  the value
--   type                               the mark of the types that it was written for
--   #tag                               one for each tag
--   claim, holder, until, log, since   somebody is loading a value; see claim.lua
--
-- A tag set is a sorted set of the keys that carry a tag, scored by their deadlines. It expires with
-- its last member. A value counts as present only while each of its tag sets lists it, so taking
-- a set away deletes its values at once, and a set that the server evicts cannot hide them from DeleteTag.
--
-- KEYS[1] never exists. A cluster refuses a script with a missing key while its slot is being moved,
-- so a script that runs at all finds every key of the partition on this node, declared or not.
local key = KEYS[2]

local consumed = 2 -- by witness.lua
local function nextArg()
  consumed = consumed + 1
  return ARGV[consumed]
end

local function restArgs()
  local rest = {}
  for arg in nextArg do rest[#rest + 1] = arg end
  return rest
end

local scope, mark = nextArg(), nextArg()

-- A hash {id, count, #tag...} that exists while loads run, and gives the count at which each tag was last deleted.
local dropLog = 'ember-log:' .. scope

local function tagSet(tag) return 'ember-tag:' .. scope .. tag end

-- Every computed number goes to the server through this: Redis 7.2.0 to 7.2.4 would write a round one with an exponent.
local function decimal(n) return string.format('%.0f', n) end

local function nowMillis()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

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

local function isListed(k, tags)
  for _, tag in ipairs(tags) do
    if not redis.call('ZSCORE', tagSet(tag), k) then return false end
  end
  return true
end

-- Returns the value, or false, and its tags.
local function lookup(k)
  if kind(k) == 'string' then return redis.call('GET', k), {} end
  local tags = tagsOf(k)
  if not isListed(k, tags) then return false, {} end
  return field(k, 'v'), tags
end

-- A value without a mark is taken to be of the caller's type.
local function isOtherType(stored) return stored and stored ~= mark end

local function expireWithLastMember(set)
  local last = redis.call('ZRANGE', set, -1, -1, 'WITHSCORES')[2]
  if not last then return end
  if last == 'inf' then
    redis.call('PERSIST', set)
  elseif tonumber(last) < nowMillis() then
    redis.call('UNLINK', set) -- a deadline in the past would free a large set on the server's main thread
  else
    redis.call('PEXPIREAT', set, decimal(last))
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
    redis.call('ZADD', set, deadline < 0 and 'inf' or decimal(deadline), k)
    expireWithLastMember(set)
  end
end

-- Removes whatever k holds. Removing a claim voids the loads that share it.
local function remove(k)
  for _, tag in ipairs(tagsOf(k)) do
    if redis.call('ZREM', tagSet(tag), k) == 1 then expireWithLastMember(tagSet(tag)) end
  end
  redis.call('DEL', k)
end

-- Removes the claim that stands beside a value of another type.
local function unclaim(k)
  if field(k, 'claim') then redis.call('HDEL', k, 'claim', 'holder', 'until', 'log', 'since') end
end

-- ttl is in milliseconds, 0 for none, and negative for a deadline that has passed.
local function store(k, value, ttl, tags)
  remove(k)
  if ttl < 0 then return end
  if #tags == 0 and mark == '' then
    redis.call('SET', k, value)
  else
    redis.call('HSET', k, 'v', value)
    if mark ~= '' then redis.call('HSET', k, 'type', mark) end
    for _, tag in ipairs(tags) do redis.call('HSET', k, '#' .. tag, '') end
  end
  if ttl > 0 then redis.call('PEXPIRE', k, decimal(ttl)) end
  index(k, tags)
end

-- Reports whether one of the tags may have been deleted since that position in the drop log.
local function droppedSince(logID, logCount, tags)
  for _, tag in ipairs(tags) do
    if field(dropLog, 'id') ~= logID or tonumber(field(dropLog, '#' .. tag) or 0) > tonumber(logCount) then return true end
  end
  return false
end

-- Runs write, which returns a string or false, unless the lane's receipt shows that it has run.
-- A write that returns a value puts '=' before it, and returns '!' for a value of another type.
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

