package doctor

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"bootagent/internal/web"
)

// maxSkew is how far a signed request to AWS may be off.
const maxSkew = 5 * time.Minute

// skew is how far this machine's clock is ahead of a server's.
type skew struct {
	by   time.Duration
	host string
}

// SawAnswer lets the clock be compared with the server that sent this header.
func (c *Checks) SawAnswer(host string, header http.Header) {
	date, err := http.ParseTime(header.Get("Date"))
	if err != nil || header.Get("Age") != "" { // A cache gives the date of its copy.
		return
	}
	// One server that agrees outweighs any that do not.
	for seen := (&skew{time.Since(date).Round(time.Second), host}); ; {
		if best := c.doctor.skew.Load(); best != nil && best.by.Abs() <= seen.by.Abs() || c.doctor.skew.CompareAndSwap(best, seen) {
			return
		}
	}
}

// Server asks that a web server answers. It sends no credential, so a refusal counts as an answer.
func (c *Checks) Server(address string) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || !c.IsRendered {
		return
	}
	c.Add(web.SafeURL(u), "check the URL, and DNS, the route and the proxy on the way to it", func(ctx context.Context) (string, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, web.SafeURL(u), nil)
		if err != nil {
			return "", err
		}
		response, err := c.doctor.Web.HTTP().Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		if c.SawAnswer(u.Host, response.Header); response.StatusCode >= http.StatusInternalServerError {
			return "", web.CheckStatus(response)
		}
		return "answers", nil
	})
}

func (d *Doctor) clock() Result {
	const next = "start chronyd or systemd-timesyncd; certificates and signed requests fail on a wrong clock"
	now := time.Now().UTC().Format(time.DateTime + " UTC")
	switch skew := d.skew.Load(); {
	case skew != nil && skew.by.Abs() > maxSkew:
		return Result{Subject: "clock", State: Failed, Found: fmt.Sprintf("%s is %s away from the time at %s", now, skew.by.Abs(), skew.host), Next: next}
	case skew != nil:
		return Result{Subject: "clock", State: OK, Found: fmt.Sprintf("%s, in step with %s", now, skew.host)}
	case !isClockSynchronized():
		return Result{Subject: "clock", State: Warned, Found: now + ", and not known to be synchronized", Next: next}
	}
	return Result{Subject: "clock", State: OK, Found: now + ", synchronized"}
}
