package optin_test

import (
	"testing"

	"github.com/dblock/dblock/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
