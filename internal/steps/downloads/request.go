package downloads

import (
	"cmp"
	"fmt"
	"net/url"
	"runtime"
	"strings"

	"bootagent/internal/fetch"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/signature"
	"bootagent/internal/secrets"
)

// request puts a valid spec in the fetcher's terms.
func (s *Spec) request() (request fetch.Request, err error) {
	request = fetch.Request{URLs: parseURLs(s.URLs), Headers: map[string]secrets.Value{}, Unverified: s.Unverified}
	for name, value := range s.Headers {
		request.Headers[string(name)] = value
	}
	request.AllowHTML = s.Extract == nil && !s.isExecutable() && (isPageName(string(s.Path)) || isPageName(request.URLs[0].Path))

	switch {
	case s.SHA256 != nil:
		request.Digest, err = s.SHA256.forThisMachine(digest.SHA256)
	case s.SHA512 != nil:
		request.Digest, err = s.SHA512.forThisMachine(digest.SHA512)
	case s.Checksums != nil:
		list := s.Checksums
		request.Checksums = &fetch.Checksums{URLs: parseURLs(list.URLs), Entry: list.Entry, SignatureURLs: parseURLs(list.Signatures)}
		if list.Key != "" {
			request.Checksums.Key, err = signature.ParseKey(list.Key)
		}
	}
	return request, err
}

func (s *Spec) isExecutable() bool { return s.Mode.Or(0)&0o111 != 0 }

func isPageName(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, ".html") || strings.HasSuffix(name, ".htm")
}

func parseURLs(texts []secrets.Value) []*url.URL {
	urls := make([]*url.URL, len(texts))
	for i, text := range texts {
		urls[i], _ = fetch.ParseURL(text.Reveal()) // Validate has parsed it.
	}
	return urls
}

func (d *Digests) forThisMachine(algorithm digest.Algorithm) (digest.Digest, error) {
	text := cmp.Or(d.Any, map[string]string{"amd64": d.AMD64, "arm64": d.ARM64}[runtime.GOARCH])
	if text == "" {
		return "", fmt.Errorf("%s has no digest for %s, which this machine is; add one", algorithm, runtime.GOARCH)
	}
	return algorithm.Parse(strings.TrimSpace(text))
}

// sourceOf lists what decides a download's bytes. A digest alone does, so its mirrors can change freely.
func sourceOf(request fetch.Request, list *Checksums) []string {
	if request.Digest != "" {
		return []string{string(request.Digest)}
	}
	parts := []string{fmt.Sprint(request.URLs), fmt.Sprint(request.Unverified)}
	if list != nil {
		parts = append(parts, fmt.Sprint(request.Checksums.URLs), list.Entry, list.Key)
	}
	return parts
}
