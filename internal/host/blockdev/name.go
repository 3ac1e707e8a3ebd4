package blockdev

import (
	"errors"
	"path"
	"strings"

	"bootagent/internal/lazyregexp"
)

// Name is how a config names a device.
type Name string

var nameSyntax = lazyregexp.New(`^(?:` +
	`pd:[A-Za-z0-9][\w.-]*|` +
	`ebs:(?:vol-(?:[0-9a-f]{8}|[0-9a-f]{17})|(?:/dev/)?(?:sd|xvd)[a-z]{1,2}[0-9]{0,2})|` +
	`(?:instance-store|local-ssd):(?:0|[1-9][0-9]{0,2})|` +
	`label:[^\x00-\x1f]+|` +
	`uuid:[0-9A-Fa-f-]+|` +
	`/dev/[^\x00-\x1f]+)$`)

// Validate checks the syntax.
func (n Name) Validate() error {
	if kind, value := n.split(); !nameSyntax().MatchString(string(n)) || kind == "" && path.Clean(value) != value {
		return errors.New("must be pd:NAME, ebs:vol-ID, ebs:/dev/sdX, instance-store:N, local-ssd:N, label:LABEL, uuid:UUID or a path under /dev")
	}
	return nil
}

// ByContent reports whether the name is that of a file system, and not of the device that holds it.
func (n Name) ByContent() bool {
	kind, _ := n.split()
	return kind == "label" || kind == "uuid"
}

// VolumeID is the EBS volume that the name gives, if any.
func (n Name) VolumeID() string {
	if kind, value := n.split(); kind == "ebs" && strings.HasPrefix(value, "vol-") {
		return value
	}
	return ""
}

// split gives no kind for a path, which may hold colons.
func (n Name) split() (kind, value string) {
	if strings.HasPrefix(string(n), "/") {
		return "", string(n)
	}
	kind, value, _ = strings.Cut(string(n), ":")
	return kind, value
}
