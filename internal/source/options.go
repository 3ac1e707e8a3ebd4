package source

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bootagent/internal/lazyregexp"
)

// optionSyntax covers the options that become part of a host name or a path.
var optionSyntax = map[string]func() *regexp.Regexp{
	"region":  lazyregexp.New(`^[a-z0-9-]+$`),
	"project": lazyregexp.New(`^[a-z0-9][a-z0-9.:-]*$`),
	"version": lazyregexp.New(`^\w[\w.+-]*$|^[.+-][\w.+-]{2,}$`),
}

// takeOptions moves the name's ?key=value&… into their fields.
func (at *location) takeOptions(allowed ...string) error {
	name, query, found := strings.Cut(at.name, "?")
	if at.name = name; !found {
		return nil
	}
	fields := map[string]*string{"region": &at.region, "project": &at.project, "version": &at.version, "stage": &at.stage, "kms_key": &at.kmsKey}
	for option := range strings.SplitSeq(query, "&") {
		key, value, _ := strings.Cut(option, "=")
		if !slices.Contains(allowed, key) {
			return fmt.Errorf("has an unknown option after its ?; %s sources take %s", at.scheme, strings.Join(allowed, ", "))
		}
		if syntax := optionSyntax[key]; value == "" || syntax != nil && !syntax().MatchString(value) {
			return fmt.Errorf("has no valid value for its option %s", key)
		}
		if err := settle(key, fields[key], value); err != nil {
			return err
		}
	}
	return nil
}

// settle sets what a source may say in two places.
func settle(what string, field *string, value string) error {
	switch {
	case value == "":
	case *field == "":
		*field = value
	case *field != value:
		return fmt.Errorf("names two different values for %s", what)
	}
	return nil
}
