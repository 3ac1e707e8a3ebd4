package aws

import (
	"context"
	"maps"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"bootagent/internal/retry"
)

// self returns the settings for calls about this instance, which go to its own region whatever AWS_REGION says.
func (c *Client) self(ctx context.Context) (cfg sdk.Config, instanceID string, err error) {
	identity, err := c.Identity(ctx)
	if err == nil {
		cfg, err = c.ConfigIn(ctx, identity.Region)
	}
	return cfg, identity.InstanceID, err
}

// explainSelf allows for EC2's API learning of a new instance later than the instance boots.
func (c *Client) explainSelf(err error, permission, resource string) error {
	explained := c.explain(err, permission, resource)
	if slices.Contains([]string{"InvalidInstanceID.NotFound", "InvalidInstanceID", "IncorrectInstanceState"}, errorCode(err)) {
		return retry.Transient(explained)
	}
	return explained
}

// InstanceTags reads this instance's tags from the API, which is more current than its metadata.
func (c *Client) InstanceTags(ctx context.Context) (map[string]string, error) {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return nil, err
	}
	out, err := ec2.NewFromConfig(cfg).DescribeTags(ctx, &ec2.DescribeTagsInput{
		Filters: []types.Filter{{Name: new("resource-id"), Values: []string{instance}}},
	})
	if err != nil {
		return nil, c.explain(err, "ec2:DescribeTags", instance)
	}
	tags := map[string]string{}
	for _, tag := range out.Tags {
		tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return tags, nil
}

// TagSelf sets tags on this instance, and leaves its others alone.
func (c *Client) TagSelf(ctx context.Context, tags map[string]string) error {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return err
	}
	input := &ec2.CreateTagsInput{Resources: []string{instance}}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		input.Tags = append(input.Tags, types.Tag{Key: &key, Value: new(tags[key])})
	}
	_, err = ec2.NewFromConfig(cfg).CreateTags(ctx, input)
	return c.explainSelf(err, "ec2:CreateTags", instance)
}

// TerminateSelf asks EC2 to terminate this instance.
func (c *Client) TerminateSelf(ctx context.Context) error {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return err
	}
	_, err = ec2.NewFromConfig(cfg).TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{instance}})
	return c.explainSelf(err, "ec2:TerminateInstances", instance)
}
