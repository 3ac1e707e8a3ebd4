package account_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"bootagent/internal/host/account"
)

func TestOnlyAUserByNameBringsItsGroup(t *testing.T) {
	for owner, want := range map[account.Owner]*account.IDs{
		"": nil, "root": {UID: 0, GID: 0}, "0": {UID: 0, GID: -1}, "root:7": {UID: 0, GID: 7}, ":7": {UID: -1, GID: 7}, "4321:7": {UID: 4321, GID: 7},
	} {
		assert.NoError(t, owner.Validate(), owner)
		ids, err := owner.Resolve()
		assert.NoError(t, err, owner)
		assert.Equal(t, want, ids, owner)
	}
}

func TestBadOwners(t *testing.T) {
	for _, owner := range []account.Owner{"a:", ":", "a:b:c", "-1", "a b", "a\n"} {
		assert.Error(t, owner.Validate(), owner)
	}
	for _, owner := range []account.Owner{"no-such-user", "root:no-such-group", "4294967296"} {
		_, err := owner.Resolve()
		assert.ErrorContains(t, err, "declare it under users", owner)
	}
}
