"""Lua shared by the store's scripts: the marks that fence reads and writes. See docs/design/guarantees.md.

`marks` is one sorted set from scope to the time of its last purge. An entry is valid only if it was born after
every mark of its scopes. Since all marks share a key, none is lost alone; if the key is lost, nothing is valid.

Redis counts any read of an entry as a use, so a sweep that read them all would make it evict the popular with the
rest. Sweeps `peek` instead: `summaries` is one hash with the little that they need to know of each entry.
"""

from cache.store.link import Script

PRELUDE = """
local P = ARGV[1]
local MARKS = P .. 'marks'
local SUMMARIES = P .. 'summaries:1'
local LONGEST_S = 400 * 86400

local function digits(number) return string.format('%.0f', number) end

local function now_us()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function mark(scope, at)
  redis.call('ZADD', MARKS, 'GT', digits(at), scope, digits(at), '#last')
  redis.call('EXPIRE', MARKS, LONGEST_S)
end

-- Strictly increasing, even if the server's clock steps back.
local function tick()
  local clock = tonumber(redis.call('ZSCORE', MARKS, '#clock'))
  if not clock then
    clock = now_us()
    mark('|all', clock)
    -- The caller's names for this server: see adoption.py.
    for name in string.gmatch(KEYS[1], '#[^#]+') do redis.call('ZADD', MARKS, '+inf', name) end
  end
  clock = math.max(now_us(), clock + 1)
  redis.call('ZADD', MARKS, digits(clock), '#clock')
  return clock
end

local function scopes_of(id, encoded_labels)
  local labels = cjson.decode(encoded_labels)
  local scopes = {'all', 'id:' .. id, unpack(labels, 3)}
  for length = 1, #labels[2] do scopes[#scopes + 1] = 'prefix:' .. string.sub(labels[2], 1, length) end
  return labels[1], scopes
end

local function marked_at(id, encoded_labels)
  local tenant, scopes = scopes_of(id, encoded_labels)
  local names, latest = {}, 0
  for i, scope in ipairs(scopes) do
    names[2 * i - 1], names[2 * i] = '|' .. scope, tenant .. '|' .. scope
  end
  for _, at in ipairs(redis.call('ZMSCORE', MARKS, unpack(names))) do
    if at then latest = math.max(latest, at) end
  end
  return latest
end

local function is_valid(born, id, labels, requester_labels)
  born = tonumber(born)
  local last = tonumber(redis.call('ZSCORE', MARKS, '#last'))
  if not born or not last then return false end
  if born > last then return true end
  if born <= marked_at(id, labels) then return false end
  return requester_labels == '' or requester_labels == labels or born > marked_at(id, requester_labels)
end

local function log_change(kind, id)
  redis.call('XADD', P .. 'changes', 'MAXLEN', '~', 20000, '*', kind, id)
  redis.call('EXPIRE', P .. 'changes', 86400)
end

local function tag_indexes(encoded_labels)
  local labels, keys = cjson.decode(encoded_labels), {}
  for i = 3, #labels do
    if string.sub(labels[i], 1, 4) == 'tag:' then keys[#keys + 1] = P .. labels[i] end
  end
  return keys
end

local function strike(tenant, id)
  local sizes = P .. 'quota:1:sizes:' .. tenant
  local size = redis.call('HGET', sizes, id)
  if not size then return end
  redis.call('HINCRBY', sizes, '#total', '-' .. size)
  redis.call('HDEL', sizes, id)
  redis.call('ZREM', P .. 'quota:1:order:' .. tenant, id)
end

local function remove(id)
  local key = P .. 'entry:' .. id
  redis.call('HDEL', SUMMARIES, id)
  local labels, alias, partition = unpack(redis.call('HMGET', key, 'labels', 'alias', 'partition'))
  if not labels then return end
  redis.call('UNLINK', key)
  strike(cjson.decode(labels)[1], id)
  for _, index in ipairs(tag_indexes(labels)) do redis.call('SREM', index, id) end
  if alias and redis.call('GET', P .. 'alias:' .. alias) == id then redis.call('UNLINK', P .. 'alias:' .. alias) end
  if partition then log_change('removed', id) end
end

-- The answer, if this requester may have it. `stale_ms` admits one that expired at most so long ago.
local function read(id, requester_labels, max_age_ms, stale_ms)
  local format, born, labels, stored_at, expires_at, body, checked_against, nature = unpack(redis.call('HMGET',
    P .. 'entry:' .. id, 'format', 'born', 'labels', 'stored_at', 'expires_at', 'body', 'checked_against', 'nature:1'))
  if format ~= '1' then return nil end
  local now = math.floor(now_us() / 1000)
  if expires_at + stale_ms <= now or (max_age_ms >= 0 and now - stored_at >= max_age_ms) then return nil end
  if not is_valid(born, id, labels, requester_labels) then return nil end
  return {id, body, now - stored_at, expires_at - now, born, checked_against or '', nature or ''}
end

local function joinable_flight(id, requester_labels)
  local address, born, labels = unpack(redis.call('HMGET', P .. 'flight:' .. id, 'address', 'born', 'labels'))
  return address and is_valid(born, id, labels, requester_labels) and address
end
"""

# Apart from the prelude, which every hit pays for.
SUMMARISING = """
local function summarise(id)
  local key = P .. 'entry:' .. id
  local born, labels, stored_at, expires_at, partition = unpack(redis.call(
    'HMGET', key, 'born', 'labels', 'stored_at', 'expires_at', 'partition'))
  if not (born and labels and stored_at and expires_at) then return '' end
  local summary = table.concat(
    {digits(redis.call('PEXPIRETIME', key)), born, stored_at, expires_at, partition and 1 or 0, labels}, ' ')
  redis.call('HSET', SUMMARIES, id, summary)
  redis.call('EXPIRE', SUMMARIES, LONGEST_S)
  return summary
end

-- Nil if the entry is gone. An earlier release writes no summary, or leaves an old one, which its expiry betrays.
local function peek(id)
  local kept_until = redis.call('PEXPIRETIME', P .. 'entry:' .. id)
  if kept_until == -2 then return nil end
  local summary = redis.call('HGET', SUMMARIES, id) or ''
  if tonumber(string.match(summary, '^%S+') or '') ~= kept_until then summary = summarise(id) end
  local born, stored_at, expires_at, semantic, labels = string.match(summary, '^%S+ (%d+) (%d+) (%d+) (%d) (.*)$')
  return born and {born = tonumber(born), stored_at = tonumber(stored_at), expires_at = tonumber(expires_at),
    is_semantic = semantic == '1', labels = labels}
end

local function prune_summaries(ids)
  for _, id in ipairs(ids) do
    if redis.call('EXISTS', P .. 'entry:' .. id) == 0 then redis.call('HDEL', SUMMARIES, id) end
  end
end
"""

# For a tenant with a quota: each entry's bytes and their total in a hash, and the order of use in a sorted set.
# A hit writes to neither. Redis knows how long each key has been idle, which is asked before an eviction.
LEDGER = """
local SIZES, ORDER = P .. 'quota:1:sizes:', P .. 'quota:1:order:'
local MAX_STEPS = 500

-- Returns its bytes, with an allowance for its summary, alias, tags and rows here.
local function enter(tenant, id, labels, used_at_us)
  local sizes, order, key = SIZES .. tenant, ORDER .. tenant, P .. 'entry:' .. id
  -- Redis has evicted one of the two. The next pass counts the rest again.
  if redis.call('EXISTS', sizes, order) == 1 then redis.call('UNLINK', sizes, order) end
  local size = redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) + 500 + 2 * #labels + 200 * #tag_indexes(labels)
  redis.call('HINCRBY', sizes, '#total', digits(size - (redis.call('HGET', sizes, id) or 0)))
  redis.call('HSET', sizes, id, digits(size))
  redis.call('ZADD', order, 'GT', digits(used_at_us), id)
  redis.call('EXPIRE', sizes, LONGEST_S)
  redis.call('EXPIRE', order, LONGEST_S)
  return size
end

local function strike_if_gone(tenant, id)
  if id ~= '#total' and redis.call('EXISTS', P .. 'entry:' .. id) == 0 then strike(tenant, id) end
end

-- Evicts what was used longest ago. False if there is more to do than one call should.
local function trim(tenant, quota)
  local sizes, order, now = SIZES .. tenant, ORDER .. tenant, now_us()
  local function fits() return tonumber(redis.call('HGET', sizes, '#total') or 0) <= quota end
  if fits() then return true end
  for _, id in ipairs(redis.call('HRANDFIELD', sizes, 8)) do strike_if_gone(tenant, id) end
  for step = 1, MAX_STEPS do
    if fits() then return true end
    local id, known_us = unpack(redis.call('ZRANGE', order, 0, 0, 'WITHSCORES'))
    if not id then return redis.call('UNLINK', sizes) end
    -- In whole seconds, and an error under an LFU policy.
    local idle_s = redis.pcall('OBJECT', 'IDLETIME', P .. 'entry:' .. id)
    if type(idle_s) == 'number' and now - (idle_s + 1.1) * 1e6 > tonumber(known_us) and step < MAX_STEPS / 2 then
      redis.call('ZADD', order, digits(now - idle_s * 1e6), id)
    else
      remove(id)
      redis.call('ZREM', order, id)
      strike(tenant, id)
    end
  end
  return fits()
end
"""


def script(body: str, *, when_full: bool = False) -> Script:
    """`when_full` lets the script write although Redis is at its memory limit."""
    return Script(("#!lua flags=allow-oom" if when_full else "") + PRELUDE + body)
