//go:build !race

package harness

const sqliteSlowdown = 1
