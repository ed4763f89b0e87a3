//go:build !race

package dblock_test

const sqliteSlowdown = 1
