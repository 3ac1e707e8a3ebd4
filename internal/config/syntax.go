package config

import (
	"bytes"
	"errors"
	"strings"

	"go.yaml.in/yaml/v4"

	"bootagent/internal/lazyregexp"
)

const quoteTheTemplate = `a value that starts with {{ must be quoted, as in "{{ .vars.name }}"`

var (
	unquotedTemplate = lazyregexp.New(`^\s*(- +)*([\w"'.-]+: +)?\{\{|^[^"']*[\[,:] *\{\{`)
	tabIndent        = lazyregexp.New(`^[ -]*\t`)
	noBreakInSyntax  = lazyregexp.New(`^ *(-|[\w.-]+:)?\x{a0}`)
	// The parser quotes single characters of syntax, and longer text from the file.
	quotedFromFile = lazyregexp.New("\\s?('[^' ]{2,}'|\"[^\"]{2,}\"|`[^`]{2,}`)")
)

// syntaxFault turns the parser's error into a position and a cause, with no text from the file.
func syntaxFault(file string, content []byte, err error) Fault {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return Fault{Position{file, 1, 1}, "the file is not valid YAML"}
	}
	at := Position{File: file, Line: max(failure.Mark.Line, 1), Column: max(failure.Mark.Column, 1)}
	lines := bytes.Split(content, []byte("\n"))
	if failure.Stage == yaml.ReaderStage {
		at.Line = bytes.Count(content[:max(0, bytes.IndexFunc(content, isControl))], []byte("\n")) + 1
	}
	for _, number := range []int{at.Line, failure.ContextMark.Line} {
		if number < 1 || number > len(lines) {
			continue
		}
		switch line := lines[number-1]; {
		case tabIndent().Match(line):
			return Fault{Position{file, number, bytes.IndexByte(line, '\t') + 1}, "this line is indented with a tab; YAML needs spaces"}
		case unquotedTemplate().Match(line):
			return Fault{Position{file, number, bytes.Index(line, []byte("{{")) + 1}, quoteTheTemplate}
		case bytes.HasPrefix(line, []byte("```")):
			return Fault{Position{file, number, 1}, "this line is a Markdown fence; remove it"}
		}
	}
	// The parser notices these only some lines further on.
	for i, line := range lines[:min(at.Line, len(lines))] {
		if noBreakInSyntax().Match(line) {
			return Fault{Position{file, i + 1, 1}, noBreakSpace}
		}
	}

	message := quotedFromFile().ReplaceAllString(failure.Message, "")
	switch {
	case strings.Contains(message, "anchor"):
		message = "no anchor has this name; quote a value that starts with *"
	case strings.Contains(message, "mapping values are not allowed"):
		message += `; check the indentation, and quote a value that holds ": "`
	case failure.ContextMark.Line > 0 && failure.ContextMark.Line != at.Line:
		message += " " + failure.ContextMsg + " that starts at " + Position{file, failure.ContextMark.Line, failure.ContextMark.Column}.String()
	}
	return Fault{at, "invalid YAML: " + message}
}

func isControl(r rune) bool {
	return (r < ' ' && r != '\n' && r != '\t') || (r >= 0x7f && r < 0xa0 && r != 0x85)
}
