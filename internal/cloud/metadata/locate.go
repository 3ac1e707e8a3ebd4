package metadata

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"bootagent/internal/retry"
)

// headStart is how long one address may stay silent before the next is tried beside it.
const headStart = 200 * time.Millisecond

// locate finds the address that answers. On an IPv6-only VM the IPv4 one may drop packets
// silently, so waiting for it to fail would cost the whole stall timeout.
func (s *Server) locate(ctx context.Context) (string, error) {
	if len(s.candidates) == 1 {
		return s.candidates[0], nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		base string
		err  error
	}
	outcomes := make(chan outcome, len(s.candidates))
	for i, base := range s.candidates {
		go func() {
			err := retry.Sleep(ctx, time.Duration(i)*headStart)
			if err == nil {
				err = s.knock(ctx, base)
			}
			outcomes <- outcome{base, err}
		}()
	}
	var first error
	for range s.candidates {
		got := <-outcomes
		if got.err == nil {
			return got.base, nil
		}
		if first == nil {
			first = got.err
		}
	}
	return "", retry.Transient(fmt.Errorf("the metadata server answers at none of %v: %w", s.candidates, first))
}

// knock succeeds on any HTTP answer, a refusal included.
func (s *Server) knock(ctx context.Context, base string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/", nil)
	if err != nil {
		return err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
