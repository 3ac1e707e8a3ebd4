// Package source is the one grammar for where configs, vars and secrets come from, and reads them.
package source

import (
	"errors"
	"slices"
	"strings"

	"bootagent/internal/web"
)

// Ref names a source, such as ssm:/ci/token. No error about a Ref that does not parse quotes it:
// it may be a token that was pasted in its place.
type Ref string

var schemes = []string{"ssm", "aws-secret", "gcp-secret", "s3", "gs", "https", "http", "ec2", "ec2-tag", "gce", "file", "env"}

// Validate checks the syntax, offline.
func (r Ref) Validate() error {
	_, err := r.parse()
	return err
}

// ValidateDelete checks that Reader.Delete can remove this source, and nothing more than it names.
func (r Ref) ValidateDelete() error {
	at, err := r.parse()
	switch {
	case err != nil:
		return err
	case !slices.Contains([]string{"ssm", "aws-secret", "gcp-secret", "file"}, at.scheme):
		return errors.New("only ssm:, aws-secret:, gcp-secret: and file: sources can be deleted")
	case at.scheme == "aws-secret" && at.version+at.stage != "":
		return errors.New("a secret is deleted with all its versions; name it without one")
	}
	return at.requirePlainParameter()
}

// ValidateWrite checks that Reader.Write can store a value here.
func (r Ref) ValidateWrite() error {
	at, err := r.parse()
	switch {
	case err != nil:
		return err
	case at.scheme != "ssm" && at.scheme != "gcp-secret":
		return errors.New("only ssm: and gcp-secret: sources can be written")
	case at.version != "" && at.version != "latest":
		return errors.New("a version cannot be written; name the source without one")
	}
	return at.requirePlainParameter()
}

// Scheme returns the kind of source that the text starts with, such as "ssm", or "" for none.
func (r Ref) Scheme() string {
	if scheme, _, found := strings.Cut(string(r), ":"); found && slices.Contains(schemes, scheme) {
		return scheme
	}
	return ""
}

// IsURL reports whether the source is written as a URL.
func (r Ref) IsURL() bool { return slices.Contains([]string{"s3", "gs", "https", "http"}, r.Scheme()) }

// IsLocal reports whether the source is on the VM or its metadata server, where no proxy or CA matters.
func (r Ref) IsLocal() bool {
	return slices.Contains([]string{"file", "env", "ec2", "ec2-tag", "gce"}, r.Scheme())
}

// FilePath returns the path of a file: source.
func (r Ref) FilePath() (path string, isFile bool) {
	path, isFile = strings.CutPrefix(string(r), "file:")
	return strings.TrimPrefix(path, "//"), isFile
}

// Describe names the source for a message, without a URL's password and query.
func (r Ref) Describe() string {
	switch at, err := r.parseAnyURL(); {
	case err != nil:
		return "the source"
	case at.url != nil:
		return web.SafeURL(at.url)
	}
	return string(r)
}
