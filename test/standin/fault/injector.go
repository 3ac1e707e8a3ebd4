// Package fault makes any HTTP stand-in fail the way that networks and
// overloaded services do, by script or at random.
//
//	faults := fault.New(handler)
//	faults.Times(2, fault.Path("/tool"), fault.Status(503))
//	server := httptest.NewServer(faults)
package fault

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A Match picks the requests that a fault hits.
type Match func(*http.Request) bool

// Any matches every request.
func Any(*http.Request) bool { return true }

// Path matches requests for exactly this path.
func Path(path string) Match {
	return func(r *http.Request) bool { return r.URL.Path == path }
}

// PathContains matches requests whose path contains part.
func PathContains(part string) Match {
	return func(r *http.Request) bool { return strings.Contains(r.URL.Path, part) }
}

// Header matches requests whose header contains part, as in
// Header("X-Amz-Target", "GetParameters").
func Header(name, part string) Match {
	return func(r *http.Request) bool {
		value := r.Header.Get(name)
		return value != "" && strings.Contains(value, part)
	}
}

const always = -1

type rule struct {
	match Match
	fault Fault
	left  int
}

// An Injector passes requests on to a handler, except those that a fault hits.
// Of the rules that match and are not used up, the oldest wins.
type Injector struct {
	next http.Handler

	mu       sync.Mutex
	rules    []*rule
	random   func() Fault
	injected int
}

// New wraps next, with no faults yet.
func New(next http.Handler) *Injector { return &Injector{next: next} }

// Times makes the next n matching requests suffer the fault.
func (i *Injector) Times(n int, match Match, fault Fault) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.rules = append(i.rules, &rule{match, fault, n})
}

// Always makes every matching request suffer the fault, until Clear.
func (i *Injector) Always(match Match, fault Fault) { i.Times(always, match, fault) }

// Random makes a share (0 to 1) of the requests that no rule hits fail, be cut,
// or hang for stall and then be cut. The seed fixes the sequence of faults;
// which request meets which depends on the order of arrival.
func (i *Injector) Random(seed uint64, share float64, stall time.Duration) {
	rng := rand.New(rand.NewPCG(seed, 0))
	i.mu.Lock()
	defer i.mu.Unlock()
	i.random = func() Fault {
		if rng.Float64() >= share {
			return nil
		}
		faults := []Fault{
			Status(http.StatusInternalServerError),
			Status(http.StatusServiceUnavailable),
			Reset(),
			func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { hangUp(r, time.After(stall)) },
			cutAtShare(rng.Float64()),
		}
		return faults[rng.IntN(len(faults))]
	}
}

// Clear removes all rules and ends the random mode.
func (i *Injector) Clear() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.rules, i.random = nil, nil
}

// Injected counts the requests that a fault has hit.
func (i *Injector) Injected() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.injected
}

func (i *Injector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if fault := i.pick(r); fault != nil {
		fault(w, r, i.next)
		return
	}
	i.next.ServeHTTP(w, r)
}

func (i *Injector) pick(r *http.Request) (fault Fault) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, rule := range i.rules {
		if rule.left != 0 && rule.match(r) {
			if rule.left != always {
				rule.left--
			}
			fault = rule.fault
			break
		}
	}
	if fault == nil && i.random != nil {
		fault = i.random()
	}
	if fault != nil {
		i.injected++
	}
	return fault
}
