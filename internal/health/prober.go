package health

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/moby/sys/mountinfo"

	"bootagent/internal/host/docker"
	"bootagent/internal/host/systemd"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

// Prober runs Probes.
type Prober struct {
	Web     *web.Client
	Systemd *systemd.Client
	Docker  *docker.Client
}

// Check runs a probe once. Every failure is transient: what does not work yet may work soon.
func (p *Prober) Check(ctx context.Context, probe Probe) error {
	bounded, cancel := context.WithTimeout(ctx, probe.Timeout)
	defer cancel()
	return retry.Transient(p.check(bounded, probe))
}

func (p *Prober) check(ctx context.Context, probe Probe) error {
	switch {
	case probe.HTTP != "":
		return p.call(ctx, http.MethodGet, probe.HTTP, probe.Insecure, probe.checkAnswer)
	case probe.Unit != "":
		return p.Systemd.CheckActive(ctx, probe.Unit)
	case probe.Container != "":
		return p.Docker.CheckRunning(ctx, probe.Container)
	case probe.Mount != "":
		if mounted, err := mountinfo.Mounted(string(probe.Mount)); err != nil || mounted {
			return err
		}
		return fmt.Errorf("nothing is mounted on %s", probe.Mount)
	}
	connection, err := (&net.Dialer{}).DialContext(ctx, "tcp", string(probe.TCP))
	if err != nil {
		return err
	}
	return connection.Close()
}

// Call sends a request with no body to a service on or near this VM, and accepts 2xx and 3xx.
func (p *Prober) Call(ctx context.Context, method string, url web.URL, insecure bool) error {
	return p.call(ctx, method, url, insecure, func(io.Reader) error { return nil })
}

func (p *Prober) call(ctx context.Context, method string, url web.URL, insecure bool, check func(answer io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, string(url), nil)
	if err != nil {
		return url.Validate()
	}
	request.Close = true // A kept connection would hide a listener that is gone.
	client := p.Web.Direct()
	if insecure {
		transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
		defer transport.CloseIdleConnections() // Or a handshake with a hung server would outlive each probe.
		client.Transport = transport
	}
	response, err := web.Do(web.WithoutRedirects(client), request)
	if web.StatusCode(err)/100 == 3 {
		return check(http.NoBody)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	return check(response.Body)
}
