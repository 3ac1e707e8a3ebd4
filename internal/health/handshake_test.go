package health_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/health"
	"bootagent/internal/web"
)

func TestAnInsecureCallHangsUpOnASilentHandshake(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	prober := &health.Prober{Web: web.New(web.Options{})}
	go func() { _ = prober.Call(ctx, http.MethodGet, web.URL("https://"+listener.Addr().String()), true) }()

	conn, err := listener.Accept()
	require.NoError(t, err)
	defer conn.Close()
	giveUp()
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	_, err = io.Copy(io.Discard, conn)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}
