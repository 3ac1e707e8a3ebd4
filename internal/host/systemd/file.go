package systemd

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bootagent/internal/lazyregexp"
	"bootagent/internal/quote"
)

// Header is the first line of every file that bootagent renders. It is how the agent knows its own.
const Header = "# Managed by bootagent. Changes here are overwritten.\n"

// IsOurs reports whether bootagent rendered this content.
func IsOurs(content []byte) bool { return bytes.HasPrefix(content, []byte(Header)) }

// File is a unit file or a drop-in. Each Add gives exactly one directive, whatever its value holds.
//
//	var file systemd.File
//	file.Unit.Add("Description", systemd.Text(description))
//	file.Service.Add("ExecStart", systemd.Command(args...))
type File struct {
	Unit, Service, Timer, Install Section
}

// Section is a list of directives.
type Section struct {
	directives []directive
}

type directive struct {
	key   string
	value Value
}

// Add appends a directive.
func (s *Section) Add(key string, value Value) {
	s.directives = append(s.directives, directive{key, value})
}

// Has reports whether the section sets key.
func (s *Section) Has(key string) bool {
	return slices.ContainsFunc(s.directives, func(d directive) bool { return d.key == key })
}

// Values lists what key is set to, as it will be written.
func (s *Section) Values(key string) (values []string) {
	for _, d := range s.directives {
		if d.key == key {
			values = append(values, d.value.text)
		}
	}
	return values
}

var (
	keySyntax      = lazyregexp.New(`^[A-Z][A-Za-z0-9-]*$`)
	variableSyntax = lazyregexp.New(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// CheckKey checks the name of a directive.
func CheckKey(key string) error {
	if !keySyntax().MatchString(key) {
		return errors.New("is not the name of a systemd directive, such as LimitNOFILE")
	}
	return nil
}

// CheckVariable checks the name of an environment variable.
func CheckVariable(name string) error {
	if !variableSyntax().MatchString(name) {
		return errors.New("is not a name that systemd passes on: use letters, digits and _, and no digit first")
	}
	return nil
}

// Render returns the file's content, or says which value cannot be written.
func (f *File) Render() ([]byte, error) {
	out := bytes.NewBufferString(Header)
	for i, section := range []Section{f.Unit, f.Service, f.Timer, f.Install} {
		if len(section.directives) > 0 {
			fmt.Fprintf(out, "\n[%s]\n", []string{"Unit", "Service", "Timer", "Install"}[i])
		}
		for _, d := range section.directives {
			if err := errors.Join(CheckKey(d.key), d.value.err); err != nil {
				return nil, fmt.Errorf("the directive %q %w", d.key, err)
			}
			fmt.Fprintf(out, "%s=%s\n", d.key, d.value.text)
		}
	}
	return out.Bytes(), nil
}

// EnvironmentFile renders variables for EnvironmentFile=, so that each arrives byte for byte.
func EnvironmentFile(variables map[string]string) ([]byte, error) {
	var out strings.Builder
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		quoted, err := quote.Env(variables[name])
		if err = errors.Join(CheckVariable(name), err); err != nil {
			return nil, fmt.Errorf("the environment variable %q: %w", name, err)
		}
		out.WriteString(name + "=" + quoted + "\n")
	}
	return []byte(out.String()), nil
}
