//go:build race

package sizeof

const raceEnabled = true
