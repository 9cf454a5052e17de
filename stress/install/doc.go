// Package install checks that a user's new module can get ember and each contrib module,
// and that go install can get embersim. See docs/testing.md.
package install
