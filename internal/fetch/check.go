package fetch

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"bootagent/internal/fetch/content"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/retry"
)

// errHTML is transient for as long as the timeout allows, like the 5xx that the page stands for.
var errHTML = retry.Transient(errors.New("the body is an HTML page, such as a proxy's error or a login form, and not the file"))

// check hashes a file as it arrives, and judges it in the end.
type check struct {
	io.Writer
	want digest.Digest
	// hash names the file afterwards. compared is another only where a store's checksum is too weak for that.
	hash, compared digest.Hash
	allowHTML      bool
}

func (r Request) newCheck(u *url.URL, want digest.Digest, header http.Header) (*check, error) {
	hash := want.Algorithm().New()
	c := &check{Writer: hash, want: want, hash: hash, compared: hash, allowHTML: r.AllowHTML}
	if want == "" && IsStore(u) {
		if c.want = digest.FromStore(header); c.want.Algorithm() != digest.SHA256 {
			c.compared = c.want.Algorithm().New()
			c.Writer = io.MultiWriter(c.hash, c.compared)
		}
	}
	if c.want == "" && !r.Unverified {
		return nil, errors.New("the server has no checksum of the whole file; give sha256, or upload it again with a full-object checksum such as CRC64NVME")
	}
	return c, nil
}

func (c *check) verify(file io.ReaderAt) error {
	got, head := c.compared.Digest(), content.HeadOf(file)
	switch {
	case got == c.want:
		return nil
	case c.want != "" && head.IsHTML():
		return fmt.Errorf("%w: expected %s, got %s", errHTML, c.want, got)
	case c.want != "":
		return wrongBytes{fmt.Errorf("wrong digest: expected %s, got %s; check the digest, the version and the architecture", c.want, got)}
	case head.IsHTML() && !c.allowHTML:
		return errHTML
	}
	return nil
}
