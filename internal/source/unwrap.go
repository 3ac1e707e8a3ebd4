package source

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

const (
	// maxWrapped bounds a config in its wrappers, with the parts for other programs beside it.
	// It bounds as well all that is unpacked on the way, taken together.
	maxWrapped = 8 << 20
	maxDepth   = 8
)

// ErrNoConfigPart reports a MIME document whose parts are all for other programs.
var ErrNoConfigPart = errors.New("none of its MIME parts has the type " + configType)

var gzipMagic = []byte{0x1f, 0x8b}

// unwrapper opens gzip, base64 and MIME, in any order.
type unwrapper struct{ unpacked int }

func unwrap(stored []byte) ([]byte, error) {
	configs, err := new(unwrapper).open(stored, true, 0)
	switch {
	case err != nil:
		return nil, err
	case len(configs) == 0:
		return nil, ErrNoConfigPart
	case len(configs) > 1:
		return nil, fmt.Errorf("%d of its MIME parts have the type %s; merge them, or pass each with its own --config", len(configs), configType)
	case len(configs[0]) > MaxSize:
		return nil, tooLarge("the config", MaxSize)
	}
	return configs[0], nil
}

// open returns the configs in content. What is in no wrapper counts as one only if isOurs.
func (u *unwrapper) open(content []byte, isOurs bool, depth int) ([][]byte, error) {
	if depth > maxDepth {
		return nil, tooDeep()
	}
	if bytes.HasPrefix(content, gzipMagic) {
		inner, err := u.gunzip(content)
		if err != nil {
			return nil, err
		}
		return u.open(inner, isOurs, depth+1)
	}
	if inner, ok := decodeBase64(content); ok {
		return u.open(inner, isOurs, depth+1)
	}
	if header, body, ok := parseMessage(content); ok {
		return u.openEntity(header, body, depth+1)
	}
	if isOurs {
		return [][]byte{content}, nil
	}
	return nil, nil
}

func tooDeep() error { return fmt.Errorf("it has more than %d wrappers inside each other", maxDepth) }

func (u *unwrapper) gunzip(content []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(content))
	if err == nil {
		content, err = io.ReadAll(io.LimitReader(reader, int64(maxWrapped-u.unpacked)+1))
	}
	if err != nil {
		return nil, fmt.Errorf("its gzip data is damaged (%w); if it passed through a text field, encode it as base64", err)
	}
	if u.unpacked += len(content); u.unpacked > maxWrapped {
		return nil, tooLarge("what it unpacks to", maxWrapped)
	}
	return content, nil
}

// decodeBase64 cannot mistake a config for base64, which has neither a colon nor a brace.
func decodeBase64(content []byte) ([]byte, bool) {
	text := bytes.TrimRight(bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff"))), "=")
	decoded, err := base64.RawStdEncoding.AppendDecode(nil, text)
	isUTF16 := bytes.HasPrefix(decoded, []byte{0xff, 0xfe}) || bytes.HasPrefix(decoded, []byte{0xfe, 0xff})
	return decoded, err == nil && len(decoded) > 0 && (utf8.Valid(decoded) || isUTF16 || bytes.HasPrefix(decoded, gzipMagic))
}
