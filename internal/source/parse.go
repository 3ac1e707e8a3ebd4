package source

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"unicode"

	"bootagent/internal/lazyregexp"
)

// location is a parsed Ref.
type location struct {
	scheme, name string
	url          *url.URL

	region, project, version, stage, kmsKey string
}

var (
	parameterName = lazyregexp.New(`^(?:arn:[a-z-]+:ssm:([a-z0-9-]+):\d{12}:parameter/)?[\w./+=@-]+(:[\w.-]+)?$`)
	awsSecretName = lazyregexp.New(`^(?:arn:[a-z-]+:secretsmanager:([a-z0-9-]+):\d{12}:secret:)?[\w/+=.@!-]+$`)
	gcpSecretName = lazyregexp.New(`^(?:projects/([a-z0-9][a-z0-9.:-]*)/(?:locations/([a-z0-9-]+)/)?secrets/)?([\w-]+)(?:/versions/([\w-]+))?$`)
)

func (r Ref) parse() (location, error) {
	at, err := r.parseAnyURL()
	if err == nil && at.isExposed() {
		err = errors.New("anyone on the way could read or change an http:// source; use https://")
	}
	return at, err
}

func (r Ref) parseAnyURL() (at location, err error) {
	at.scheme = r.Scheme()
	_, at.name, _ = strings.Cut(string(r), ":")
	switch {
	case at.scheme == "":
		return at, errors.New("is not a source; write ssm:NAME, aws-secret:NAME, gcp-secret:NAME, s3://…, gs://…, https://…, " +
			"ec2:PATH, ec2-tag:KEY, gce:PATH, file:PATH or env:NAME")
	case at.name == "":
		return at, errors.New("names nothing after its colon")
	case strings.ContainsFunc(at.name, unicode.IsControl) || at.name != strings.TrimSpace(at.name):
		return at, errors.New("must not hold a line break, or a space around the name")
	case r.IsURL():
		err = at.parseURL(string(r))
	case at.scheme == "ssm":
		err = at.parseParameter()
	case at.scheme == "aws-secret":
		err = at.parseAWSSecret()
	case at.scheme == "gcp-secret":
		err = at.parseGCPSecret()
	case at.scheme == "file":
		at.name, _ = r.FilePath()
	case at.scheme == "env" && strings.ContainsAny(at.name, "= $"):
		err = errors.New("must be env:NAME, with the variable's bare name")
	case at.scheme != "env" && strings.ContainsAny(at.name, " %#"):
		err = errors.New("a metadata path or tag key cannot hold a space, % or #")
	}
	return at, err
}

func (at *location) parseURL(text string) (err error) {
	if at.url, err = url.Parse(text); err != nil || at.url.Host == "" {
		return errors.New("is not a valid URL")
	}
	switch {
	case at.url.Fragment != "":
		return errors.New("must not hold a #; write it as %23 if it is part of the name")
	case at.scheme != "s3" && at.scheme != "gs":
		return nil
	case len(at.url.Path) < 2:
		return fmt.Errorf("must be %s://BUCKET/OBJECT", at.scheme)
	case at.scheme == "s3":
		return at.takeOptions("version", "region")
	}
	return at.takeOptions("version")
}

func (at *location) parseParameter() error {
	if err := at.takeOptions("version", "region", "kms_key"); err != nil {
		return err
	}
	if at.version != "" {
		at.name += ":" + at.version
	}
	match := parameterName().FindStringSubmatch(at.name)
	if match == nil {
		return errors.New("must be ssm:NAME or ssm:ARN, with one version at most; a name holds letters, digits and _ . - /")
	}
	return settle("region", &at.region, match[1])
}

func (at *location) parseAWSSecret() error {
	if err := at.takeOptions("version", "stage", "region"); err != nil {
		return err
	}
	match := awsSecretName().FindStringSubmatch(at.name)
	if match == nil {
		return errors.New("must be aws-secret:NAME or aws-secret:ARN; choose a version with ?version= or ?stage=, and a JSON key with field")
	}
	return settle("region", &at.region, match[1])
}

func (at *location) parseGCPSecret() error {
	if err := at.takeOptions("version", "project", "region"); err != nil {
		return err
	}
	match := gcpSecretName().FindStringSubmatch(at.name)
	if match == nil {
		return errors.New("must be gcp-secret:NAME or gcp-secret:projects/PROJECT/secrets/NAME; choose a version with ?version=")
	}
	at.name = match[3]
	return errors.Join(settle("project", &at.project, match[1]), settle("region", &at.region, match[2]), settle("version", &at.version, match[4]))
}

// isExposed reports whether the source would cross a network in the clear.
func (at location) isExposed() bool {
	if at.scheme != "http" {
		return false
	}
	address, _ := netip.ParseAddr(at.url.Hostname())
	return !address.IsLoopback() && at.url.Hostname() != "localhost"
}

// requirePlainParameter refuses what SSM cannot change. To cut an ARN down to its name could hit
// another account's namesake.
func (at location) requirePlainParameter() error {
	if at.scheme == "ssm" && strings.Contains(at.name, ":") {
		return errors.New("SSM changes a parameter only by its plain name, without an ARN or a version; add ?region= for another region")
	}
	return nil
}
