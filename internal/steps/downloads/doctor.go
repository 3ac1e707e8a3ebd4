package downloads

import (
	"context"
	"slices"

	"bootagent/internal/doctor"
	"bootagent/internal/fetch"
	"bootagent/internal/web"
)

// Checks looks at each mirror and at the checksum file, without the transfer.
func (s *step) Checks(c *doctor.Checks) {
	if s.spec.isExecutable() && s.spec.RunsHere {
		c.Executable(string(s.spec.Path))
	}
	if !c.IsRendered {
		return
	}
	request, err := s.spec.request()
	if err != nil {
		return // The dry run has said why.
	}
	const next = "check the URL and the right to read it, and DNS, the route and the proxy on the way"
	if slices.ContainsFunc(request.URLs, fetch.IsStore) {
		c.Cloud()
	}
	for _, u := range request.URLs {
		c.Add(web.SafeURL(u), next, func(ctx context.Context) (string, error) {
			download := s.fetcher.Start(request)
			header, err := download.Peek(ctx, u)
			c.SawAnswer(u.Host, header)
			for _, mirror := range request.URLs {
				if err != nil && mirror != u {
					if _, failure := download.Peek(ctx, mirror); failure == nil {
						return "", doctor.Warning(err)
					}
				}
			}
			return "can be read", err
		})
	}
	if request.Checksums != nil {
		c.Add("checksums of "+sectionName+"."+s.name, next, func(ctx context.Context) (string, error) {
			_, err := s.fetcher.Start(request).Expected(ctx)
			return "list the file", err
		})
	}
}
