package aws

import "time"

// LimitSSM makes SSM answer ThrottlingException above this many calls a second.
// A real account allows 40. Zero lifts the limit.
func (a *API) LimitSSM(callsPerSecond int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ssmLimit.perSecond = float64(callsPerSecond)
}

// Throttled counts the calls that LimitSSM has refused.
func (a *API) Throttled() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ssmLimit.refused
}

// rateLimit is a token bucket that holds one second's calls.
type rateLimit struct {
	perSecond, tokens float64
	filled            time.Time
	refused           int
}

func (l *rateLimit) allow() bool {
	if l.perSecond == 0 {
		return true
	}
	now := time.Now()
	l.tokens = min(l.perSecond, l.tokens+now.Sub(l.filled).Seconds()*l.perSecond)
	l.filled = now
	if l.tokens < 1 {
		l.refused++
		return false
	}
	l.tokens--
	return true
}
