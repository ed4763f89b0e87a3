// Package repo checks the repository as a whole: the manual's snippets, and the direction of imports. It has only tests.
package repo
