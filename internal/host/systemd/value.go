package systemd

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"bootagent/internal/lazyregexp"
)

// Value is the right side of a directive: one line, or the reason why there is none.
// The zero Value is empty, which resets a list.
type Value struct {
	text string
	err  error
}

// Err says why the value cannot be written, without quoting it.
func (v Value) Err() error { return v.err }

// Raw is text in systemd's own syntax: specifiers and quotes keep their meaning.
func Raw(text string) Value {
	switch {
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && !unicode.IsGraphic(r) }):
		return Value{err: errors.New("must be one line of text, with no control character")}
	case strings.HasSuffix(strings.TrimSpace(text), `\`):
		return Value{err: errors.New("must not end in a backslash, which would swallow the next line")}
	}
	return Value{text: text}
}

// Text is literal text for a directive that takes its whole line, such as Description= or a single path.
func Text(text string) Value { return Raw(strings.ReplaceAll(text, "%", "%%")) }

// Duration is a time span.
func Duration(d time.Duration) Value {
	if d%time.Second == 0 {
		return Value{text: fmt.Sprintf("%ds", d/time.Second)}
	}
	return Value{text: fmt.Sprintf("%dms", max(d.Milliseconds(), 1))}
}

// Words is a list of literal words, for a directive that reads quotes, such as Environment=.
func Words(words ...string) Value {
	quoted := make([]string, len(words))
	for i, word := range words {
		if strings.Contains(word, "\x00") || !utf8.ValidString(word) {
			return Value{err: errors.New("must be UTF-8 text with no NUL")}
		}
		quoted[i] = quoteWord(word)
	}
	return Value{text: strings.Join(quoted, " ")}
}

// Command is a program and its literal arguments, for ExecStart= and its like.
func Command(args ...string) Value {
	// An absolute path also rules out the prefixes, such as +, that change how a command is run.
	if len(args) == 0 || !path.IsAbs(args[0]) {
		return Value{err: errors.New("must start with the absolute path of a program")}
	}
	if strings.ContainsAny(args[0], `"'\$`) || Raw(args[0]).err != nil {
		return Value{err: errors.New("names a program with a quote, backslash, $ or control character in its path, which systemd cannot run")}
	}
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = strings.ReplaceAll(arg, "$", "$$")
	}
	return Words(words...)
}

var plainWord = lazyregexp.New(`^[\w@+=:,./-]+$`)

func quoteWord(word string) string {
	if plainWord().MatchString(word) {
		return word
	}
	var out strings.Builder
	for _, r := range word {
		switch {
		case r == '%':
			out.WriteString("%%")
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			out.WriteRune(r)
		default:
			for _, b := range []byte(string(r)) {
				fmt.Fprintf(&out, `\x%02x`, b)
			}
		}
	}
	return `"` + out.String() + `"`
}

var nameSyntax = lazyregexp.New(`^[A-Za-z0-9_][\w:.\\-]*(@[\w:.\\-]+)?$`)

// CheckName checks the name of a unit, with or without its type.
func CheckName(name string) error {
	if full := FullName(name); len(full) > 255 || !nameSyntax().MatchString(strings.TrimSuffix(full, path.Ext(full))) {
		return errors.New("is not the name of a unit, such as nginx.service or getty@tty1")
	}
	return nil
}
