package conformance

// This file is the mapping of commands in docs/redis.md, as code.

import (
	"errors"
	"time"

	"github.com/ember/ember"
)

type cache = ember.Cache[string, int64]

// A reply is nil, a string, an int64 or one of the refusals' errors.
type reply = any

// refusals pair the text of Redis's errors with ember's.
var refusals = []struct {
	text string
	err  error
}{
	{"OOM command not allowed", ember.ErrOutOfMemory},
	{"invalid expire time", ember.ErrInvalidTTL},
	{"syntax error", ember.ErrInvalidTTL}, // the only bad syntax sent is two kinds of TTL in one SET
	{"would overflow", ember.ErrOverflow},
	{"at the same time are not compatible", errIncompatible},
}

// errIncompatible has no counterpart: in ember, conditions that exclude each other never hold.
var errIncompatible = errors.New("incompatible conditions")

// A command is one request, in Redis's words and in ember's.
type command struct {
	args []any
	call func(*cache) reply
}

func orRefusal(answer reply, err error) reply {
	for _, known := range refusals {
		if errors.Is(err, known.err) {
			return known.err
		}
	}
	if err != nil {
		return err
	}
	return answer
}

func integer(yes bool) reply {
	if yes {
		return int64(1)
	}
	return int64(0)
}

func bulk(value int64, found bool) reply {
	if !found {
		return nil
	}
	return decimal(value)
}

func status(stored bool, err error) reply {
	if !stored {
		return orRefusal(nil, err)
	}
	return orRefusal("OK", err)
}

// An expiry is the part of a SET that decides the key's TTL.
type expiry struct {
	args []any
	opts []ember.SetOption
}

var keepTTL = expiry{[]any{"KEEPTTL"}, []ember.SetOption{ember.KeepTTL()}}

func px(d time.Duration) expiry {
	return expiry{[]any{"PX", d.Milliseconds()}, []ember.SetOption{ember.TTL(d)}}
}

func pxat(t time.Time) expiry {
	return expiry{[]any{"PXAT", t.UnixMilli()}, []ember.SetOption{ember.ExpireAt(t)}}
}

func (e expiry) and(other expiry) expiry {
	return expiry{append(e.args, other.args...), append(e.opts, other.opts...)}
}

func set(key string, value int64, e expiry) command {
	return command{append([]any{"SET", key, value}, e.args...), func(c *cache) reply {
		return status(true, c.Set(key, value, e.opts...))
	}}
}

func setNX(key string, value int64, e expiry) command {
	return command{append([]any{"SET", key, value, "NX"}, e.args...), func(c *cache) reply {
		return status(c.Add(key, value, e.opts...))
	}}
}

func setXX(key string, value int64, e expiry) command {
	opts := e.opts
	if opts == nil {
		opts = []ember.SetOption{ember.NoTTL()} // Replace alone is SET XX KEEPTTL
	}
	return command{append([]any{"SET", key, value, "XX"}, e.args...), func(c *cache) reply {
		return status(c.Replace(key, value, opts...))
	}}
}

func replace(key string, value int64) command {
	return command{[]any{"SET", key, value, "XX", "KEEPTTL"}, func(c *cache) reply { return status(c.Replace(key, value)) }}
}

func compute(key string, value int64) command {
	return command{[]any{"SET", key, value, "KEEPTTL"}, func(c *cache) reply {
		_, present, err := c.Compute(key, func(int64, bool) (int64, ember.Op) { return value, ember.Write })
		return status(present, err)
	}}
}

func incrBy(key string, delta int64) command {
	return command{[]any{"INCRBY", key, delta}, func(c *cache) reply { return orRefusal(ember.Incr(c, key, delta)) }}
}

func get(key string) command {
	return command{[]any{"GET", key}, func(c *cache) reply { return bulk(c.Get(key)) }}
}

func getDel(key string) command {
	return command{[]any{"GETDEL", key}, func(c *cache) reply { return bulk(c.Take(key)) }}
}

func exists(key string) command {
	return command{[]any{"EXISTS", key}, func(c *cache) reply {
		_, found := c.Peek(key)
		return integer(found)
	}}
}

func del(key string) command {
	return command{[]any{"DEL", key}, func(c *cache) reply { return integer(c.Delete(key)) }}
}

func unlink(key string) command {
	return command{[]any{"UNLINK", key}, func(c *cache) reply { return integer(c.Unlink(key)) }}
}

func persist(key string) command {
	return command{[]any{"PERSIST", key}, func(c *cache) reply { return integer(c.Persist(key)) }}
}

func conditionArgs(cond ember.Condition) (args []any) {
	for name, bit := range map[string]ember.Condition{"NX": ember.NX, "XX": ember.XX, "GT": ember.GT, "LT": ember.LT} {
		if cond&bit != 0 {
			args = append(args, name)
		}
	}
	return args
}

func pexpire(key string, d time.Duration, cond ember.Condition) command {
	return command{append([]any{"PEXPIRE", key, d.Milliseconds()}, conditionArgs(cond)...), func(c *cache) reply {
		if cond == 0 {
			return integer(c.Expire(key, d))
		}
		return integer(c.ExpireIf(key, d, cond))
	}}
}

// inspection answers with a figure of the key's Info, or as Redis does if it is absent or has no TTL.
func inspection(name, key string, figure func(ember.Info) int64) command {
	return command{[]any{name, key}, func(c *cache) reply {
		switch info, found := c.Inspect(key); {
		case !found:
			return int64(-2)
		case info.Deadline.IsZero():
			return int64(-1)
		default:
			return figure(info)
		}
	}}
}

func pttl(key string) command {
	return inspection("PTTL", key, func(info ember.Info) int64 { return info.TTL.Milliseconds() })
}

func pexpireTime(key string) command {
	return inspection("PEXPIRETIME", key, func(info ember.Info) int64 { return info.Deadline.UnixMilli() })
}

func objectFreq(key string) command {
	return command{[]any{"OBJECT", "FREQ", key}, func(c *cache) reply {
		if info, found := c.Inspect(key); found {
			return int64(info.Frequency)
		}
		return nil
	}}
}

var (
	dbSize = command{[]any{"DBSIZE"}, func(c *cache) reply { return int64(c.Len()) }}

	flushSync  = command{[]any{"FLUSHALL", "SYNC"}, func(c *cache) reply { c.Clear(); return "OK" }}
	flushAsync = command{[]any{"FLUSHALL", "ASYNC"}, func(c *cache) reply { c.ClearAsync(); return "OK" }}
)
