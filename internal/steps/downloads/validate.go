package downloads

import (
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"bootagent/internal/config"
	"bootagent/internal/fetch"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/signature"
	"bootagent/internal/secrets"
)

// Validate checks the rules that span keys.
func (s *Spec) Validate(c *config.Check) {
	c.OneOf("path", "extract")
	c.OnlyWith("path", "decompress")
	if !c.Has("decompress") && !c.Has("extract") && c.Has("max_unpacked_size") {
		c.Failf("max_unpacked_size", "has no effect without extract or decompress")
	}
	checkURLs(c, "url", s.URLs)
	s.checkHeaders(c)
	s.checkVerification(c)
	s.SHA256.check(c, digest.SHA256)
	s.SHA512.check(c, digest.SHA512)
}

func (s *Spec) checkVerification(c *config.Check) {
	c.AtMostOne("sha256", "sha512", "checksums")
	hasDigest := c.Has("sha256") || c.Has("sha512") || c.Has("checksums")
	if hasDigest && s.Unverified {
		c.Failf("unverified", "cannot be combined with a digest; remove it")
	}
	if !hasDigest && !s.Unverified && c.Known("url", "unverified") && s.hasWebURL() {
		c.Failf("sha256", "is missing; give sha256, sha512 or checksums, or accept any file with unverified: true")
	}
}

func (s *Spec) checkHeaders(c *config.Check) {
	if len(s.Headers) > 0 && c.Known("url") && !s.hasWebURL() {
		c.Failf("headers", "has no effect on s3:// and gs://, which use the VM's identity")
	}
	for name, value := range s.Headers {
		if !httpguts.ValidHeaderFieldValue(fetch.HeaderValue(value)) {
			c.Failf("headers."+string(name), "must not hold a line break or another control character")
		}
	}
}

func (s *Spec) hasWebURL() bool {
	return slices.ContainsFunc(s.URLs, func(u secrets.Value) bool { return strings.HasPrefix(strings.ToLower(u.Reveal()), "http") })
}

func checkURLs(c *config.Check, key string, urls []secrets.Value) {
	for _, text := range urls {
		if _, err := fetch.ParseURL(text.Reveal()); err != nil {
			c.Failf(key, "%v", err)
		}
	}
}

func (d *Digests) check(c *config.Check, algorithm digest.Algorithm) {
	if d == nil {
		return
	}
	key := string(algorithm)
	texts := map[string]string{key + ".amd64": d.AMD64, key + ".arm64": d.ARM64}
	if !c.Has(key+".amd64") && !c.Has(key+".arm64") {
		texts = map[string]string{key: d.Any}
	}
	for key, text := range texts {
		if _, err := algorithm.Parse(strings.TrimSpace(text)); err != nil && c.Has(key) {
			c.Failf(key, "%v", err)
		}
	}
}

// Validate checks the key, and that there is a signature for it to check.
func (s *Checksums) Validate(c *config.Check) {
	checkURLs(c, "url", s.URLs)
	checkURLs(c, "signature", s.Signatures)
	c.OnlyWith("key", "signature")
	if !c.Has("key") || !c.Known("key") {
		return
	}
	if key, err := signature.ParseKey(s.Key); err != nil {
		c.Failf("key", "%v", err)
	} else if key.IsMinisign() && len(s.Signatures) == 0 {
		c.Failf("signature", "is required with a minisign key; it is usually the checksum file's URL with .minisig added")
	}
}

type headerName string

func (n headerName) Validate() error {
	if !httpguts.ValidHeaderFieldName(string(n)) {
		return errors.New("must be a header's name, with no space or colon")
	}
	if name := http.CanonicalHeaderKey(string(n)); name == "Range" || name == "Host" || strings.HasPrefix(name, "If-") {
		return errors.New("names a header that the transfer sets itself")
	}
	return nil
}

type pattern string

func (p pattern) Validate() error {
	if _, err := path.Match(string(p), ""); err != nil || p == "" || path.IsAbs(string(p)) {
		return errors.New("must be a relative name or a glob, such as bin/*")
	}
	return nil
}
