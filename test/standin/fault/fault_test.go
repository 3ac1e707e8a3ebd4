package fault_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/standin/fault"
	"bootagent/test/standin/origin"
)

const content = "0123456789"

// serve returns a function that fetches a file through the injector.
func serve(t *testing.T) (*fault.Injector, func(context.Context) (string, error)) {
	files := origin.New()
	files.Put("/file", []byte(content))
	faults := fault.New(files)
	server := httptest.NewServer(faults)
	t.Cleanup(server.Close)
	return faults, func(ctx context.Context) (string, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/file", nil)
		require.NoError(t, err)
		// The client would silently repeat a request on a reused connection.
		request.Close = true
		response, err := server.Client().Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}
}

func TestScriptedFaultsComeInOrderAndEnd(t *testing.T) {
	faults, get := serve(t)
	faults.Always(fault.Path("/other"), fault.Reset())
	faults.Times(1, fault.Any, fault.CutAt(4))
	faults.Times(1, fault.Any, fault.Drip(3, time.Millisecond))

	body, err := get(t.Context())
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, "0123", body)
	for range 2 {
		body, err = get(t.Context())
		require.NoError(t, err)
		assert.Equal(t, content, body)
	}
	assert.Equal(t, 2, faults.Injected())
}

func TestStallsLastUntilTheClientGivesUp(t *testing.T) {
	for _, stall := range []fault.Fault{fault.Stall(), fault.StallAt(4)} {
		faults, get := serve(t)
		faults.Always(fault.Any, stall)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := get(ctx)
		cancel()
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}
}

func TestRandomFaultsFollowTheSeed(t *testing.T) {
	failures := func(seed uint64) (failed []int) {
		faults, get := serve(t)
		faults.Random(seed, 0.3, time.Millisecond)
		for i := range 100 {
			if body, _ := get(t.Context()); body != content {
				failed = append(failed, i)
			}
		}
		assert.Len(t, failed, faults.Injected())
		return failed
	}
	first := failures(1)
	assert.InDelta(t, 30, len(first), 12)
	assert.Equal(t, first, failures(1))
	assert.NotEqual(t, first, failures(2))
}
