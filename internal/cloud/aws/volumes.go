package aws

import (
	"context"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Volume is an EBS volume that is attached to this instance.
type Volume struct {
	ID, SnapshotID string
	// Device is the attachment's name, such as /dev/sdf.
	Device string
	// Shared is whether another instance has it attached too.
	Shared bool
	Tags   map[string]string

	Created, Attached time.Time
	// InstanceStarted is the launch, or the last start after a stop.
	InstanceStarted time.Time
}

// AttachedVolumes describes the volumes of this instance.
func (c *Client) AttachedVolumes(ctx context.Context) ([]Volume, error) {
	identity, err := c.Identity(ctx)
	if err != nil {
		return nil, err
	}
	cfg, err := c.ConfigIn(ctx, identity.Region)
	if err != nil {
		return nil, err
	}
	// Without MaxResults the answer is a single page.
	out, err := ec2.NewFromConfig(cfg).DescribeVolumes(ctx, &ec2.DescribeVolumesInput{
		Filters: []types.Filter{{Name: new("attachment.instance-id"), Values: []string{identity.InstanceID}}},
	})
	if err != nil {
		return nil, c.explain(err, "ec2:DescribeVolumes", "the volumes of "+identity.InstanceID)
	}
	var volumes []Volume
	for _, found := range out.Volumes {
		volume := Volume{
			ID: sdk.ToString(found.VolumeId), SnapshotID: sdk.ToString(found.SnapshotId), Tags: map[string]string{},
			Created: sdk.ToTime(found.CreateTime), InstanceStarted: identity.PendingTime,
		}
		for _, tag := range found.Tags {
			volume.Tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
		}
		for _, attachment := range found.Attachments {
			if sdk.ToString(attachment.InstanceId) == identity.InstanceID {
				volume.Device, volume.Attached = sdk.ToString(attachment.Device), sdk.ToTime(attachment.AttachTime)
			} else {
				volume.Shared = true
			}
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}

// UntagVolume removes a tag from a volume of this instance. A tag that is not there is no error.
func (c *Client) UntagVolume(ctx context.Context, volumeID, key string) error {
	cfg, _, err := c.self(ctx)
	if err != nil {
		return err
	}
	_, err = ec2.NewFromConfig(cfg).DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{volumeID}, Tags: []types.Tag{{Key: &key}}})
	return c.explain(err, "ec2:DeleteTags", volumeID)
}
