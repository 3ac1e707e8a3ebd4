package lifecycle

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func secondsOf(b budget, from time.Time) (seconds []float64) {
	for _, end := range []time.Time{b.jobs, b.abort, b.actions, b.stop, b.deregister, b.release} {
		seconds = append(seconds, end.Sub(from).Seconds())
	}
	return seconds
}

func TestBudgetAtFullScale(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		notice, actions time.Duration
		want            []float64
	}{
		"EC2 Spot":                    {120 * time.Second, 0, []float64{80, 90, 90, 100, 115, 120}},
		"EC2 Spot, with slow actions": {120 * time.Second, time.Hour, []float64{65, 75, 90, 100, 115, 120}},
		"GCE Spot":                    {30 * time.Second, 0, []float64{20, 22.5, 22.5, 25, 28.75, 30}},
		"host maintenance":            {time.Hour, 30 * time.Second, []float64{3120, 3180, 3210, 3510, 3570, 3600}},
		"already past":                {-time.Second, time.Minute, []float64{-1, -1, -1, -1, -1, -1}},
	} {
		assert.Equal(t, c.want, secondsOf(newBudget(now, now.Add(c.notice), c.actions), now), name)
	}
}

func TestJobsGetMostOfAnyBudget(t *testing.T) {
	now := time.Now()
	rapid.Check(t, func(t *rapid.T) {
		notice := time.Duration(rapid.IntRange(1, 48*3600).Draw(t, "notice")) * time.Second
		actions := time.Duration(rapid.IntRange(0, 7200).Draw(t, "actions")) * time.Second
		ends := secondsOf(newBudget(now, now.Add(notice), actions), now)
		assert.True(t, slices.IsSorted(ends))
		assert.Greater(t, ends[0], notice.Seconds()/2)
		assert.Greater(t, ends[4], ends[3], "there is always time to deregister")
	})
}
