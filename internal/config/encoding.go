package config

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// toUTF8 undoes what editors do to a file: encodings, byte-order marks and line ends.
func toUTF8(content []byte) ([]byte, error) {
	if from := encodingOf(content); from != nil {
		decoded, err := from.NewDecoder().Bytes(content)
		if err != nil || bytes.ContainsRune(decoded, utf8.RuneError) {
			return nil, errors.New("the file is not text in a known encoding; save it as UTF-8")
		}
		content = decoded
	}
	content = bytes.TrimLeft(content, "\uFEFF")
	content = bytes.TrimSuffix(content, []byte("\x1a")) // The end-of-file mark that DOS tools append.
	content = bytes.ReplaceAll(content, []byte("\r\r\n"), []byte("\n"))
	content = bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(content, []byte("\r"), []byte("\n")), nil
}

// encodingOf returns nil for UTF-8. A config starts with ASCII, so the zeros show the width.
func encodingOf(content []byte) encoding.Encoding {
	starts := func(prefix string) bool { return bytes.HasPrefix(content, []byte(prefix)) }
	switch {
	case len(content) < 4:
		return nil
	case starts("\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.UseBOM)
	case content[2] == 0 && content[3] == 0:
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case starts("\xFE\xFF") || content[0] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case starts("\xFF\xFE") || content[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case utf8.Valid(content):
		return nil
	case utf8.RuneCount(content) == len(content):
		return charmap.Windows1252
	}
	return unicode.UTF8 // Partly UTF-8: no guess is safe, and this decoder marks the rest as errors.
}
