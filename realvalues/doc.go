// Package realvalues tests ember's measuring on values from the standard library and from popular
// libraries. It is a module of its own so that ember does not depend on them. Run it with
//
//	GOWORK=off go test -race .
package realvalues
