package safetimer.hdfs;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import safetimer.client.Report;

/**
 * The incarnations under which each DataNode has registered, by its UUID.
 *
 * <p>A NameNode may handle two registrations of a DataNode in either order, and a verdict at any
 * time. So a DataNode is dead only once every incarnation that registered for it is.
 */
final class Ties {
  enum Standing {
    /** Not under SafeTimer, so HDFS's own timeouts decide. */
    STOCK,
    NOT_PROVEN_DEAD,
    DEAD
  }

  private enum State {
    /** A verdict on it may have been missed. */
    UNCHECKED,
    ALIVE,
    /** This host's agent cannot judge it, as when it belongs to another cluster. */
    FOREIGN,
    DEAD;

    boolean maySpeak() {
      return this == UNCHECKED || this == ALIVE;
    }
  }

  private record Tie(Claim latest, Map<Claim, State> states, Standing standing) {
    static Tie of(Claim latest, Map<Claim, State> states) {
      Standing settled = states.get(latest) == State.DEAD ? Standing.DEAD : Standing.STOCK;
      boolean maySpeak = states.values().stream().anyMatch(State::maySpeak);
      return new Tie(latest, states, maySpeak ? Standing.NOT_PROVEN_DEAD : settled);
    }
  }

  /** Its values never change, so that block placement reads them without a lock. */
  private final Map<String, Tie> ties = new ConcurrentHashMap<>();

  Standing standing(String uuid) {
    Tie tie = uuid == null ? null : ties.get(uuid);
    return tie == null ? Standing.STOCK : tie.standing();
  }

  Set<String> uuids() {
    return Set.copyOf(ties.keySet());
  }

  synchronized void register(String uuid, Claim claim) {
    Map<Claim, State> states = statesOf(uuid);
    boolean dead = states.get(claim) == State.DEAD;
    states.values().removeIf(state -> !state.maySpeak());
    states.put(claim, dead ? State.DEAD : State.UNCHECKED);
    ties.put(uuid, Tie.of(claim, states));
  }

  synchronized void forget(String uuid) {
    ties.remove(uuid);
  }

  /** Returns the DataNodes whose standing has changed. */
  synchronized List<String> learn(Claim claim, Report report) {
    State learned =
        switch (report.verdict()) {
          case ALIVE -> State.ALIVE;
          case DEAD -> State.DEAD;
          case SUSPECT -> report.incarnation() == null ? State.FOREIGN : State.UNCHECKED;
        };
    List<String> changed = new ArrayList<>();
    ties.forEach(
        (uuid, tie) -> {
          if (tie.states().getOrDefault(claim, State.DEAD) != State.DEAD) {
            Map<Claim, State> states = statesOf(uuid);
            states.put(claim, learned);
            ties.put(uuid, Tie.of(tie.latest(), states));
            if (standing(uuid) != tie.standing()) {
              changed.add(uuid);
            }
          }
        });
    return changed;
  }

  /** Verdicts may have been missed, so every claim needs a question. */
  synchronized void doubtAll() {
    ties.replaceAll(
        (uuid, tie) -> {
          Map<Claim, State> states = new HashMap<>(tie.states());
          states.replaceAll((claim, state) -> state == State.ALIVE ? State.UNCHECKED : state);
          return Tie.of(tie.latest(), states);
        });
  }

  /**
   * The claims to ask the agent about. Those of a silent DataNode include the ones last seen alive.
   */
  List<Claim> questions(String uuid, boolean silent) {
    Map<Claim, State> states = statesOf(uuid);
    states.values().removeIf(state -> state == State.DEAD || (state == State.ALIVE && !silent));
    return List.copyOf(states.keySet());
  }

  private Map<Claim, State> statesOf(String uuid) {
    Tie tie = ties.get(uuid);
    return new HashMap<>(tie == null ? Map.of() : tie.states());
  }
}
