package aws

import (
	"context"
	"errors"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"bootagent/internal/cloud/absent"
)

// ErrNoAction reports that a hook is not waiting for this instance: not yet, or no longer.
var ErrNoAction = errors.New("no lifecycle action is active")

// Membership is the instance's place in an Auto Scaling group. It is empty outside one.
type Membership struct {
	Group string
	// State is the present lifecycle state, such as Pending:Wait.
	State string
}

// Membership asks Auto Scaling about this instance.
func (c *Client) Membership(ctx context.Context) (Membership, error) {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return Membership{}, err
	}
	out, err := autoscaling.NewFromConfig(cfg).DescribeAutoScalingInstances(ctx,
		&autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{instance}})
	if err != nil || len(out.AutoScalingInstances) == 0 {
		return Membership{}, c.explain(err, "autoscaling:DescribeAutoScalingInstances", instance)
	}
	found := out.AutoScalingInstances[0]
	return Membership{Group: sdk.ToString(found.AutoScalingGroupName), State: sdk.ToString(found.LifecycleState)}, nil
}

// GroupName names the instance's group, without an API call where its tags are in its metadata.
func (c *Client) GroupName(ctx context.Context) (string, error) {
	if name, err := c.Metadata(ctx, "tags/instance/aws:autoscaling:groupName"); err == nil && name != "" {
		return name, nil
	}
	member, err := c.Membership(ctx)
	if err == nil && member.Group == "" {
		err = absent.Errorf("this instance is in no Auto Scaling group")
	}
	return member.Group, err
}

// Hook is a lifecycle hook. Only DescribeHook fills in its timeouts.
type Hook struct {
	Group, Name                     string
	HeartbeatTimeout, GlobalTimeout time.Duration
}

func (h Hook) String() string { return "the hook " + h.Name + " of the group " + h.Group }

// DescribeHook adds the timeouts. A hook that does not exist is absent.Err.
func (c *Client) DescribeHook(ctx context.Context, hook Hook) (Hook, error) {
	cfg, _, err := c.self(ctx)
	if err != nil {
		return hook, err
	}
	out, err := autoscaling.NewFromConfig(cfg).DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &hook.Group})
	if err != nil {
		return hook, c.explain(err, "autoscaling:DescribeLifecycleHooks", hook.Group)
	}
	var names []string
	for _, found := range out.LifecycleHooks {
		if names = append(names, sdk.ToString(found.LifecycleHookName)); names[len(names)-1] == hook.Name {
			hook.HeartbeatTimeout = time.Duration(sdk.ToInt32(found.HeartbeatTimeout)) * time.Second
			hook.GlobalTimeout = time.Duration(sdk.ToInt32(found.GlobalTimeout)) * time.Second
			return hook, nil
		}
	}
	return hook, absent.Errorf("the group %s has no hook %s among %q", hook.Group, hook.Name, names)
}

// Heartbeat restarts the hook's timeout for this instance.
func (c *Client) Heartbeat(ctx context.Context, hook Hook) error {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return err
	}
	_, err = autoscaling.NewFromConfig(cfg).RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &hook.Group, LifecycleHookName: &hook.Name, InstanceId: &instance})
	return c.explainHook(err, "autoscaling:RecordLifecycleActionHeartbeat", hook)
}

// CompleteHook answers the hook for this instance, with CONTINUE or ABANDON.
func (c *Client) CompleteHook(ctx context.Context, hook Hook, result string) error {
	cfg, instance, err := c.self(ctx)
	if err != nil {
		return err
	}
	_, err = autoscaling.NewFromConfig(cfg).CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &hook.Group, LifecycleHookName: &hook.Name, InstanceId: &instance, LifecycleActionResult: &result})
	return c.explainHook(err, "autoscaling:CompleteLifecycleAction", hook)
}

func (c *Client) explainHook(err error, permission string, hook Hook) error {
	// The code alone is that of every bad request.
	if errorCode(err) == "ValidationError" && strings.Contains(strings.ToLower(err.Error()), "no active lifecycle action") {
		return ErrNoAction
	}
	return c.explain(err, permission, hook.String())
}
