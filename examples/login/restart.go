package main

// A snapshot is a copy of the past: restored after a logout, it would undo the logout. So:
//
//  1. A snapshot is written only after the last request has finished.
//  2. It is removed before the next run serves its first request. After a crash there is none,
//     and everyone logs in again.
//  3. Each run saves into a folder of its own, which the next run removes. A run that is slow to
//     stop therefore cannot leave a snapshot behind once its successor has begun.

import (
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ember/ember"
)

const (
	runPrefix    = "ember-login-run-"
	snapshotName = "sessions"
)

// takeOver restores what the previous run left in stateDir, removes it, and returns where this run may save.
func takeOver(stateDir string, sessions *ember.Cache[digest, grant], logger *log.Logger) (snapshot string, err error) {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(stateDir)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), runPrefix) {
			continue
		}
		previous := filepath.Join(stateDir, entry.Name())
		if err := sessions.RestoreFile(filepath.Join(previous, snapshotName)); errors.Is(err, fs.ErrNotExist) {
			logger.Print("the previous run saved no sessions")
		} else if err != nil {
			logger.Printf("some users must log in again: %v", err)
		}
		if err := os.RemoveAll(previous); err != nil {
			return "", err
		}
	}
	if err := syncDir(stateDir); err != nil {
		return "", err
	}
	own, err := os.MkdirTemp(stateDir, runPrefix)
	return filepath.Join(own, snapshotName), err
}

// syncDir makes a removal survive a power cut. Windows cannot sync a folder opened for reading.
func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
