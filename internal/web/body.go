package web

import (
	"compress/gzip"
	"io"
	"net/http"
)

// Decoded returns the body without a gzip Content-Encoding, which object stores use unasked.
func Decoded(response *http.Response) (io.Reader, error) {
	if response.Header.Get("Content-Encoding") == "gzip" {
		return gzip.NewReader(response.Body)
	}
	return response.Body, nil
}
