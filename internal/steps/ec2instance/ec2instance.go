// Package ec2instance is the aws section: the instance's tags and its Elastic IP.
package ec2instance

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud/aws"
	"bootagent/internal/config"
)

// Spec is the aws section.
type Spec struct {
	ElasticIPs []ElasticIP         `key:"elastic_ips,single" doc:"Elastic IPs, by allocation id or address. The instance takes the first that is free, and waits while none is."`
	Tags       map[TagKey]TagValue `key:"tags" doc:"Tags to set on the instance. Its other tags are left alone."`
}

// TagKey is the key of a tag.
type TagKey string

// Validate applies EC2's rules.
func (k TagKey) Validate() error {
	if k == "" || utf8.RuneCountInString(string(k)) > 128 || strings.HasPrefix(strings.ToLower(string(k)), "aws:") {
		return errors.New("a tag's key takes 1 to 128 characters, and the prefix aws: is reserved")
	}
	return nil
}

// TagValue is the value of a tag.
type TagValue string

// Validate applies EC2's rule.
func (v TagValue) Validate() error {
	if utf8.RuneCountInString(string(v)) > 256 {
		return errors.New("a tag's value takes up to 256 characters")
	}
	return nil
}

// Validate refuses more tags than an instance can have.
func (s *Spec) Validate(c *config.Check) {
	if len(s.Tags) > 50 {
		c.Failf("tags", "an instance takes up to 50 tags")
	}
}

// Section returns the aws section.
func Section(client *aws.Client) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name:   "aws",
		Doc:    "The EC2 instance's tags and its Elastic IP.",
		Single: true,
		// The instance that this one replaces may take a while to let go of its address.
		Timeout: 10 * time.Minute,
	}, func(_ string, spec Spec) bootstrap.Step { return &step{spec, client} })
}

type step struct {
	Spec
	client *aws.Client
}

func (*step) Links(links *bootstrap.Links) { links.Needs(bootstrap.Network) }

// IsExclusive keeps an instance in a warm pool from taking an address.
func (s *step) IsExclusive() bool { return len(s.ElasticIPs) > 0 }

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if err := s.tag(ctx, task); err != nil {
		return err
	}
	return s.takeAddress(ctx, task)
}

func (s *step) tag(ctx context.Context, task *bootstrap.Task) error {
	if len(s.Tags) == 0 {
		return nil
	}
	current, err := s.client.InstanceTags(ctx)
	if err != nil {
		return err
	}
	missing := map[string]string{}
	for key, value := range s.Tags {
		if have, found := current[string(key)]; !found || have != string(value) {
			missing[string(key)] = string(value)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return task.Change("tag the instance with "+strings.Join(slices.Sorted(maps.Keys(missing)), ", "),
		func() error { return s.client.TagSelf(ctx, missing) })
}
