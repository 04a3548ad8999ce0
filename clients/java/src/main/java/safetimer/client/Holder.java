package safetimer.client;

import java.util.OptionalLong;

/**
 * Who holds a role.
 *
 * @param role the role's name
 * @param host the holder's host, or null if the role is vacant
 * @param incarnation the holder, or null if the role is vacant
 * @param epoch the holder's epoch, under the {@code quorum} rule
 */
public record Holder(String role, String host, String incarnation, OptionalLong epoch)
    implements Event {}
