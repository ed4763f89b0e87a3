// Package seam checks that an opt-in package can be built on internal/host alone. It has only tests.
//
// notes_test.go is a small but whole example of such a package, and seam_test.go tests what the store gives to it.
package seam
