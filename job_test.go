package dblock_test

import (
	"context"

	"github.com/dblock/dblock"
)

func succeed(context.Context, *dblock.Attempt) error { return nil }
