package source

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/textproto"
	"strings"
)

const (
	configType = "application/x-bootagent"
	maxParts   = 1000
	maxHeader  = 16 << 10
)

// parseMessage recognises a MIME document by its Content-Type, a key that no config has.
func parseMessage(content []byte) (header textproto.MIMEHeader, body []byte, ok bool) {
	content = bytes.TrimLeft(content, "\ufeff\r\n")
	start := bytes.NewReader(content[:min(len(content), maxHeader)])
	buffered := bufio.NewReader(start)
	header, err := textproto.NewReader(buffered).ReadMIMEHeader()
	if err != nil || header.Get("Content-Type") == "" {
		return nil, nil, false
	}
	return header, content[int(start.Size())-start.Len()-buffered.Buffered():], true
}

func (u *unwrapper) openEntity(header textproto.MIMEHeader, body []byte, depth int) ([][]byte, error) {
	mediaType, parameters, _ := mime.ParseMediaType(header.Get("Content-Type"))
	switch {
	case depth > maxDepth:
		return nil, tooDeep()
	case strings.HasPrefix(mediaType, "multipart/"):
		return u.openParts(body, parameters["boundary"], depth)
	case mediaType != configType && !strings.HasSuffix(mediaType, "gzip"):
		return nil, nil // For another program.
	}
	var decoded io.Reader = bytes.NewReader(body)
	switch strings.ToLower(header.Get("Content-Transfer-Encoding")) {
	case "base64":
		decoded = base64.NewDecoder(base64.StdEncoding, decoded)
	case "quoted-printable":
		decoded = quotedprintable.NewReader(decoded)
	}
	body, err := io.ReadAll(decoded)
	if err != nil {
		return nil, fmt.Errorf("its %s part does not fit its Content-Transfer-Encoding", mediaType)
	}
	return u.open(body, mediaType == configType, depth)
}

func (u *unwrapper) openParts(body []byte, boundary string, depth int) (configs [][]byte, err error) {
	// The parser's own messages quote lines, which may hold a token.
	malformed := errors.New("its MIME parts are malformed or cut short; check the boundary, and that the last one ends in --")
	parts := multipart.NewReader(bytes.NewReader(body), boundary)
	for range maxParts + 1 {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a document without its last boundary.
			return configs, nil
		}
		if err != nil {
			return nil, malformed
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, malformed
		}
		found, err := u.openEntity(part.Header, content, depth+1)
		if err != nil {
			return nil, err
		}
		configs = append(configs, found...)
	}
	return nil, fmt.Errorf("it has more than %d MIME parts", maxParts)
}
