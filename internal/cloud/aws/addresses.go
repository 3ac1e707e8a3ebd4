package aws

import (
	"cmp"
	"context"
	"errors"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"bootagent/internal/cloud/absent"
)

// ErrAddressTaken reports an Elastic IP that something else took first.
var ErrAddressTaken = errors.New("the address is taken")

// Address is an Elastic IP.
type Address struct {
	AllocationID, PublicIP string
	// Holder is the instance, or else the network interface, that has it; "" if it is free.
	Holder string
	IsOurs bool
}

// Addresses lists the Elastic IPs in the instance's region.
func (c *Client) Addresses(ctx context.Context) ([]Address, error) {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return nil, err
	}
	out, err := ec2.NewFromConfig(cfg).DescribeAddresses(ctx, &ec2.DescribeAddressesInput{})
	if err != nil {
		return nil, c.explain(err, "ec2:DescribeAddresses", cfg.Region)
	}
	var addresses []Address
	for _, found := range out.Addresses {
		holder := cmp.Or(sdk.ToString(found.InstanceId), sdk.ToString(found.NetworkInterfaceId), sdk.ToString(found.AssociationId))
		addresses = append(addresses, Address{sdk.ToString(found.AllocationId), sdk.ToString(found.PublicIp), holder, holder == instance})
	}
	return addresses, nil
}

// TakeAddress gives a free Elastic IP to the instance's primary interface. It never takes one from its holder.
func (c *Client) TakeAddress(ctx context.Context, allocationID string) error {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return err
	}
	input := &ec2.AssociateAddressInput{AllocationId: &allocationID, AllowReassociation: new(false)}
	// EC2 refuses the id of an instance that has several interfaces.
	switch id, err := c.primaryInterface(ctx); {
	case err == nil:
		input.NetworkInterfaceId = &id
	case errors.Is(err, absent.Err):
		input.InstanceId = &instance
	default:
		return err
	}
	_, err = ec2.NewFromConfig(cfg).AssociateAddress(ctx, input)
	if errorCode(err) == "Resource.AlreadyAssociated" {
		return ErrAddressTaken
	}
	return c.explainSelf(err, "ec2:AssociateAddress", allocationID)
}

func (c *Client) primaryInterface(ctx context.Context) (string, error) {
	mac, err := c.Metadata(ctx, "mac")
	if err != nil {
		return "", err
	}
	return c.Metadata(ctx, "network/interfaces/macs/"+mac+"/interface-id")
}
