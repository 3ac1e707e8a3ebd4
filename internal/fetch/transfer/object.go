package transfer

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// errStartOver reports that the bytes so far cannot be continued.
var errStartOver = errors.New("the file changed on the server, or the server ignores ranges")

// object is one version of a file, as the first response described it.
type object struct {
	size         int64
	offersRanges bool
	// validator is the header that tells versions apart, and version is its value.
	validator, version string
}

func describe(response *http.Response) object {
	o := object{size: response.ContentLength, offersRanges: response.Header.Get("Accept-Ranges") == "bytes"}
	if o.size < 0 {
		o.size = endless
	}
	for _, name := range []string{"ETag", "Last-Modified"} {
		// A weak ETag does not promise the same bytes.
		if value := response.Header.Get(name); value != "" && !strings.HasPrefix(value, "W/") {
			o.validator, o.version = name, value
			break
		}
	}
	return o
}

func (o object) rangeHeader(piece *span) http.Header {
	header := http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", piece.from, piece.to-1)}}
	if o.version != "" {
		header.Set("If-Range", o.version)
	}
	return header
}

// holds reports whether a response is that piece of this version. S3 and others ignore If-Range,
// so the version is compared here too.
func (o object) holds(response *http.Response, piece *span) bool {
	version := response.Header.Get(o.validator)
	return response.StatusCode == http.StatusPartialContent &&
		response.Header.Get("Content-Range") == fmt.Sprintf("bytes %d-%d/%d", piece.from, piece.to-1, o.size) &&
		(version == o.version || version == "")
}

// isDivisible reports whether connections in parallel would help.
func (o object) isDivisible() bool { return o.offersRanges && o.size > o.pieceSize() }

// pieceSize is small enough for the last pieces to end together, and large enough to hide a
// request's latency.
func (o object) pieceSize() int64 { return min(max(o.size/64, 4<<20), 16<<20) }
