// Package install checks that a user's new module can get ember and each contrib module. See docs/testing.md.
package install
