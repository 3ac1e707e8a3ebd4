package pace

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheLimitEndsWithTheFirstCollection(t *testing.T) {
	runtime.GC()
	require.Eventually(t, func() bool { return debug.SetMemoryLimit(-1) == math.MaxInt64 }, time.Minute, time.Millisecond)
	require.Equal(t, laterPercent, debug.SetGCPercent(laterPercent))
}
