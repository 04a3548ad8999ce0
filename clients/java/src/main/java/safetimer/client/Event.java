package safetimer.client;

/**
 * What a {@link Watch} gives: a {@link Report} or a {@link Holder}. Later versions may add more.
 */
public interface Event {}
