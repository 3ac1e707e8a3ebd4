package ec2instance

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud/aws"
	"bootagent/internal/lazyregexp"
	"bootagent/internal/retry"
)

// ElasticIP is an allocation id or an IPv4 address.
type ElasticIP string

var allocationID = lazyregexp.New(`^eipalloc-[0-9a-f]+$`)

// Validate checks the syntax.
func (e ElasticIP) Validate() error {
	if address, _ := netip.ParseAddr(string(e)); !address.Is4() && !allocationID().MatchString(string(e)) {
		return errors.New("must be an allocation id, such as eipalloc-0123abcd, or an IPv4 address")
	}
	return nil
}

func (s *step) takeAddress(ctx context.Context, task *bootstrap.Task) error {
	if len(s.ElasticIPs) == 0 {
		return nil
	}
	listed, unknown, err := s.listedAddresses(ctx)
	if err != nil || slices.ContainsFunc(listed, func(a aws.Address) bool { return a.IsOurs }) {
		return err
	}
	if len(unknown) > 0 {
		problem := "this account has no Elastic IP " + strings.Join(unknown, " or ") + " in the instance's region; correct aws.elastic_ips"
		if len(listed) == 0 {
			return errors.New(problem)
		}
		task.Log.Warn(problem)
	}
	var held []string
	for _, address := range listed {
		if address.Holder != "" {
			held = append(held, address.PublicIP+" is held by "+address.Holder)
			continue
		}
		err := task.Change("take the Elastic IP "+address.PublicIP, func() error { return s.client.TakeAddress(ctx, address.AllocationID) })
		if !errors.Is(err, aws.ErrAddressTaken) {
			return err
		}
		// The taker may be this instance, by a call whose answer was lost. So look again, and try no other.
		return retry.Transient(fmt.Errorf("%s was taken just now", address.PublicIP))
	}
	return retry.Transient(fmt.Errorf("no Elastic IP is free: %s; free one, or add one to aws.elastic_ips", strings.Join(held, ", ")))
}

// listedAddresses keeps the config's order.
func (s *step) listedAddresses(ctx context.Context) (listed []aws.Address, unknown []string, err error) {
	all, err := s.client.Addresses(ctx)
	for _, name := range s.ElasticIPs {
		if i := slices.IndexFunc(all, func(a aws.Address) bool { return a.AllocationID == string(name) || a.PublicIP == string(name) }); i >= 0 {
			listed = append(listed, all[i])
		} else {
			unknown = append(unknown, string(name))
		}
	}
	return listed, unknown, err
}
