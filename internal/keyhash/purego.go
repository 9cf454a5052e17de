//go:build purego

package keyhash

const purego = true
